#include "base/host_ram.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"

#define UNLIMITED UINT64_MAX
#define CGROUPS "/sys/fs/cgroup"
enum { KIBIBYTE = 1024, LINE_BYTES = PATH_MAX };

struct hierarchy {
  const char *marker, *root, *limits[2], *usage, *caches[2];
};
static const struct hierarchy hierarchies[] = {
    {"0::", CGROUPS, {"memory.max", "memory.high"}, "memory.current", {"inactive_file ", "active_file "}},
    {":memory:", CGROUPS "/memory", {"memory.limit_in_bytes", NULL}, "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "}},
};

/* The number after `key`, on the first line that begins with it. */
static uint64_t read_number(const char *folder, const char *name, const char *key, uint64_t otherwise) {
  char line[LINE_BYTES];
  unsigned long long number = otherwise;
  FILE *file = name && snprintf(line, sizeof line, "%s/%s", folder, name) < LINE_BYTES ? fopen(line, "re") : NULL;
  if (!file) return otherwise;
  while (fgets(line, sizeof line, file))
    if (strncmp(line, key, strlen(key)) == 0) {
      if (sscanf(line + strlen(key), "%llu", &number) != 1) number = otherwise;
      break;
    }
  (void)fclose(file);
  return number;
}

static uint64_t room_in(const struct hierarchy *kind, const char *folder) {
  uint64_t limit = smaller(read_number(folder, kind->limits[0], "", UNLIMITED),
                           read_number(folder, kind->limits[1], "", UNLIMITED));
  if (limit == UNLIMITED) return UNLIMITED;
  /* Cached files make way by themselves. */
  uint64_t cached = read_number(folder, "memory.stat", kind->caches[0], 0) +
                    read_number(folder, "memory.stat", kind->caches[1], 0);
  uint64_t usage = read_number(folder, kind->usage, "", 0);
  uint64_t used = usage - smaller(cached, usage);
  return limit - smaller(used, limit);
}

/* In a container the path may not exist, and the root is then the container's own cgroup. */
static uint64_t room_along(const struct hierarchy *kind, const char *path) {
  char folder[LINE_BYTES];
  uint64_t room = UNLIMITED;
  if (snprintf(folder, sizeof folder, "%s%s", kind->root, path) >= LINE_BYTES) return room;
  for (char *end = folder + strlen(folder); end && end >= folder + strlen(kind->root); end = strrchr(folder, '/')) {
    *end = '\0';
    room = smaller(room, room_in(kind, folder));
  }
  return room;
}

uint64_t host_ram_room(void) {
  uint64_t room = read_number("/proc", "meminfo", "MemAvailable:", UNLIMITED / KIBIBYTE) * KIBIBYTE;
  char line[LINE_BYTES];
  FILE *memberships = fopen("/proc/self/cgroup", "re");
  if (!memberships) return room;
  while (fgets(line, sizeof line, memberships)) {
    line[strcspn(line, "\n")] = '\0';
    for (size_t index = 0; index < sizeof hierarchies / sizeof *hierarchies; index++) {
      const char *marker = strstr(line, hierarchies[index].marker);
      if (marker) room = smaller(room, room_along(&hierarchies[index], marker + strlen(hierarchies[index].marker)));
    }
  }
  (void)fclose(memberships);
  return room;
}

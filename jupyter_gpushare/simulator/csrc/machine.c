#include "machine.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct machine *_Atomic machine;

/* Never closed: closing any descriptor of the file would drop all of this process's claims. */
static int state_file = -1;

static int pod_gpu = NO_GPU;

static bool has_description(int file) {
    struct description found;
    return pread(file, &found, sizeof found, 0) == sizeof found &&
           memcmp(found.magic, STATE_MAGIC, sizeof found.magic) == 0 && found.gpus >= 0 &&
           found.gpus <= MAX_GPUS;
}

static bool map_state_file(void) {
    const char *path = getenv(MACHINE_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) return false;
    void *mapping = MAP_FAILED;
    /* The first user extends the description with zeros, so only C knows the cards' layout. */
    if (has_description(file) && ftruncate(file, sizeof *machine) == 0)
        mapping = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) {
        MUST(close(file));
        return false;
    }
    const char *pod = getenv(POD_VARIABLE);
    if (pod) pod_gpu = atoi(pod);
    state_file = file;
    machine = mapping;
    return true;
}

bool machine_open(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (machine) return true;
    MUST(pthread_mutex_lock(&lock));
    bool is_open = machine || map_state_file();
    MUST(pthread_mutex_unlock(&lock));
    return is_open;
}

bool machine_shows(int gpu) { return pod_gpu == NO_GPU || gpu == pod_gpu; }

static struct flock record_lock(const void *slot, short type) {
    off_t offset = (const char *)slot - (const char *)machine;
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
}

bool machine_claim(const void *slot) {
    struct flock lock = record_lock(slot, F_WRLCK);
    return fcntl(state_file, F_SETLK, &lock) == 0;
}

void machine_disclaim(const void *slot) {
    struct flock lock = record_lock(slot, F_UNLCK);
    MUST(fcntl(state_file, F_SETLK, &lock));
}

bool machine_is_claimed(const void *slot) {
    struct flock lock = record_lock(slot, F_WRLCK);
    /* Unlike F_GETLK, this also sees the caller's own claims. If it fails, nobody is declared dead. */
    return fcntl(state_file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

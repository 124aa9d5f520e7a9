#include "memory/strided.h"

#include "memory/peers.h"

/* 0 for the host and for an array, whose `address` may be anything. */
static CUdeviceptr address_of(const struct copy_3d_end *end) {
  return end->type == DEVICE_MEMORY || end->type == UNIFIED_MEMORY ? end->address : 0;
}

bool strided_route_3d(struct copy_3d *across, const struct copy_3d *copy, CUstream stream) {
  struct ends ends;
  if (!copy || !peers_route(&ends, address_of(&copy->to), address_of(&copy->from), stream)) return false;
  *across = *copy;
  across->to.type = across->from.type = DEVICE_MEMORY;
  across->to.context = ends.to;
  across->from.context = ends.from;
  return true;
}

static struct copy_3d_end one_layer(const struct copy_2d_end *end, size_t rows) {
  return (struct copy_3d_end){.x = end->x, .y = end->y, .type = end->type, .address = end->address,
                          .pitch = end->pitch, .height = end->y + rows};
}

bool strided_route_2d(struct copy_3d *across, const struct copy_2d *copy, CUstream stream) {
  if (!copy) return false;
  struct copy_3d whole = {one_layer(&copy->from, copy->height), one_layer(&copy->to, copy->height), copy->width,
                    copy->height, .depth = 1};
  return strided_route_3d(across, &whole, stream);
}

void strided_note_copy(const struct copy_3d *copy, CUstream stream) {
  if (copy) peers_note_copy(address_of(&copy->to), address_of(&copy->from), stream);
}

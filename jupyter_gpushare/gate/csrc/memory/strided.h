/* Turns a 2D or 3D copy into a peer copy. */
#pragma once
#include "memory/calls.h"

/* As peers_route. If true, `across` is the peer copy to make. */
bool strided_route_3d(struct copy_3d *across, const struct copy_3d *copy, CUstream stream);
bool strided_route_2d(struct copy_3d *across, const struct copy_2d *copy, CUstream stream);
void strided_note_copy(const struct copy_3d *copy, CUstream stream);

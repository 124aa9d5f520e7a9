/* Gives blocks their GPU memory and takes it away, at unchanging addresses.
 * All but the first two need the table locked. */
#pragma once
#include "memory/blocks.h"

/* Makes what takes the place of a plain allocation of `draft.asked` bytes. Any error but out-of-memory means that
 * this device or driver cannot, and that a plain one will have to do. Call it inside the barrier and
 * without the lock: granting access may wait for work that another thread has yet to unblock. */
CUresult remap_allocate(struct block draft, CUdeviceptr *address);
/* The same, for the memory that another process has exported as this file. */
CUresult remap_import(struct block draft, int file, CUdeviceptr *address);
/* Remapped allocations on `owner`, now and later, can be used from `peer`, as plain memory could. */
CUresult remap_admit_peer(const struct device *owner, const struct device *peer);
void remap_forget_peers(const struct device *device);

/* Each does only what is still undone, so it can follow a failed attempt at either. */
CUresult remap_in(struct block *block);
CUresult remap_out(struct block *block);

/* Unmaps it for good. The block goes too, unless it has another mapping or a reference. */
CUresult remap_drop(struct mapping *mapping);
void remap_drop_if_unused(struct block *block);

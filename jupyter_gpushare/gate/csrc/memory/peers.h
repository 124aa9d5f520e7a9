/* Makes remapped allocations reachable from other GPUs, as plain memory is. */
#pragma once
#include "base/driver.h"

struct ends {
  CUcontext to, from;
};

/* Inside the barrier, before a copy. True if it has to be made as a peer copy, between these contexts. */
bool peers_route(struct ends *ends, CUdeviceptr to, CUdeviceptr from, CUstream stream);
/* The same, for a copy that already is one. */
void peers_note_copy(CUdeviceptr to, CUdeviceptr from, CUstream stream);
/* Passes on the result of a copy, a fill or a graph's call, and names the cure if a remapped allocation may have
 * failed it. */
CUresult peers_explain(CUresult result);
/* Inside the barrier. Opens the remapped allocations on that context's GPU to the current one. */
CUresult peers_admit(CUcontext owning);

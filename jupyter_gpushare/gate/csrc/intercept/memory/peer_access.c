#include "intercept/entries.h"
#include "memory/barrier.h"
#include "memory/peers.h"
#include "memory/room.h"

enum { PEER_ACCESS_ALREADY_ENABLED = 704 };

/* The driver opens only plain memory to the peer. Callers take "already enabled" for success, so a repeated call
 * must finish what a failed one has left. */
ENTRY(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, 4000, false, (CUcontext owning, unsigned flags),
      CUresult enabled, admitted;
      WITH_ROOM(enabled, NULL, 0, real(owning, flags));
      if (!driver.complete || (enabled != CUDA_SUCCESS && enabled != PEER_ACCESS_ALREADY_ENABLED)) return enabled;
      WITH_ROOM(admitted, NULL, 0, peers_admit(owning));
      return admitted != CUDA_SUCCESS ? admitted : enabled;)

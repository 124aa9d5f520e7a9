#include "cuda/memory/peers.h"

#include <stdlib.h>

#include "cuda/contexts/current.h"
#include "cuda/devices/visible.h"
#include "cuda/driver/driver.h"

struct peering {
    LIST_ENTRY(peering) link;
    const struct context *user, *owner;
};

static LIST_HEAD(, peering) peerings;

static struct peering *find(const struct context *user, const struct context *owner) {
    struct peering *peering;
    LIST_FOREACH(peering, &peerings, link)
        if (peering->user == user && peering->owner == owner) return peering;
    return NULL;
}

static void discard(struct peering *peering) {
    LIST_REMOVE(peering, link);
    free(peering);
}

bool peer_is_enabled(const struct context *user, const struct context *owner) { return find(user, owner); }

void peers_forget(const struct context *context) {
    for (struct peering *peering = LIST_FIRST(&peerings), *next; peering; peering = next) {
        next = LIST_NEXT(peering, link);
        if (peering->user == context || peering->owner == context) discard(peering);
    }
}

static CUresult find_both(handle name, struct context **user, struct context **owner) {
    TRY(current_context(user));
    *owner = object_require(CONTEXT, name);
    bool is_usable = *owner && *owner != *user && context_is_active(*owner);
    return is_usable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

ENTRY(cuDeviceCanAccessPeer, 4000, (int *can, int device, int peer)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(can);
    TRY(visible_check(device));
    TRY(visible_check(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxEnablePeerAccess, 4000, (handle name, unsigned flags)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(flags == 0);
    struct context *user, *owner;
    TRY(find_both(name, &user, &owner));
    if (user->device == owner->device) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (find(user, owner)) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    struct peering *peering = malloc(sizeof *peering);
    if (!peering) return CUDA_ERROR_OUT_OF_MEMORY;
    *peering = (struct peering){.user = user, .owner = owner};
    LIST_INSERT_HEAD(&peerings, peering, link);
    return CUDA_SUCCESS;
}

ENTRY(cuCtxDisablePeerAccess, 4000, (handle name)) {
    ENTER_DRIVER();
    struct context *user, *owner;
    TRY(find_both(name, &user, &owner));
    struct peering *peering = find(user, owner);
    if (!peering) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    discard(peering);
    return CUDA_SUCCESS;
}

/* The one call that the real driver lacks: it makes this process an MPS server. See simulator/mps/server.py. */
#include <unistd.h>

#include "cuda/devices/slots.h"
#include "cuda/devices/visible.h"

enum { SERVER_MEMORY = 32 << 20 };

/* Holds every visible card until the process ends, and lists them. */
EXPORT CUresult simulatorServeMps(struct gpu_list *held) {
    if (!machine_open()) return CUDA_ERROR_NO_DEVICE;
    TRY(visible_choose(visible_on_machine()));
    for (held->count = 0; held->count < visible_count(); held->count++) {
        int gpu = held->gpus[held->count] = visible_gpu(held->count);
        struct client *client;
        TRY(slots_take(&machine->cards[gpu], getpid(), SERVER_MEMORY, &client));
    }
    return CUDA_SUCCESS;
}

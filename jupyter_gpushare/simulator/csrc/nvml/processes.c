/* Who is on a card. */
#include "nvml/library.h"

#define NO_MIG_INSTANCE UINT32_MAX
#define UNKNOWN_MEMORY UINT64_MAX

struct process_info {
    unsigned pid;
    uint64_t memory;
    unsigned gpu_instance, compute_instance;
};

struct process_sample {
    unsigned pid;
    uint64_t microseconds;
    unsigned compute, memory, encoder, decoder;
};

/* All the contexts of one process together. */
struct process {
    pid_t pid;
    int64_t memory;
    unsigned percent;
};

/* Under which process a context is listed, or 0 if it is left out. */
typedef pid_t attribution(const struct client *client);

static pid_t to_owner(const struct client *client) { return client->pid; }

static pid_t to_nobody(const struct client *client) {
    (void)client;
    return 0;
}

static pid_t to_mps_client(const struct client *client) {
    return client->mps_server && client->mps_server != client->pid ? client->pid : 0;
}

static pid_t to_server_or_owner(const struct client *client) {
    return client->pid && client->mps_server ? client->mps_server : client->pid;
}

static unsigned list_processes(struct card *card, attribution *attribute, nanoseconds window,
                               struct process list[MAX_CLIENTS]) {
    unsigned count = 0;
    uint64_t ticket = card_enter(card);
    card_remove_dead_clients(card);
    for (unsigned slot = 0; slot < card->slots; slot++) {
        const struct client *client = &card->clients[slot];
        pid_t pid = attribute(client);
        if (pid == 0 || !client_is_present(client)) continue;
        pid += machine->nvml_view.pid_offset;
        unsigned row = 0;
        while (row < count && list[row].pid != pid) row++;
        if (row == count) list[count++] = (struct process){.pid = pid};
        list[row].memory += client->memory;
        unsigned percent = usage_percent(&client->usage, card->now, window);
        list[row].percent = smaller(100, list[row].percent + percent);
    }
    card_leave(card, ticket);
    return count;
}

static nvml_result check_room(const void *buffer, unsigned *count, unsigned needed) {
    unsigned room = buffer ? *count : 0;
    *count = needed;
    return room >= needed ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

static nvml_result list_memory(nvml_device device, attribution *attribute, unsigned *count,
                               struct process_info *infos) {
    TRY(check_device(device, count));
    struct process list[MAX_CLIENTS];
    TRY(check_room(infos, count, list_processes(device, attribute, 0, list)));
    for (unsigned i = 0; i < *count; i++) {
        uint64_t memory = is_hidden(device, PROCESS_MEMORY) ? UNKNOWN_MEMORY : (uint64_t)list[i].memory;
        infos[i] = (struct process_info){list[i].pid, memory, NO_MIG_INSTANCE, NO_MIG_INSTANCE};
    }
    return NVML_SUCCESS;
}

#define PROCESS_LIST(symbol, attribute)                                                          \
    EXPORT nvml_result symbol(nvml_device device, unsigned *count, struct process_info *infos) { \
        return list_memory(device, attribute, count, infos);                                     \
    }

PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, to_owner)
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, to_owner)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, to_nobody)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, to_nobody)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, to_mps_client)
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, to_mps_client)

EXPORT nvml_result nvmlDeviceGetProcessUtilization(nvml_device device, struct process_sample *samples,
                                                   unsigned *count, uint64_t since_microseconds) {
    TRY(check_device(device, count));
    if (is_hidden(device, UTILISATION)) return NVML_NOT_SUPPORTED;
    uint64_t now = calendar_time() / MICROSECOND;
    nanoseconds window = since_microseconds < now ? (now - since_microseconds) * MICROSECOND : 0;
    struct process list[MAX_CLIENTS];
    unsigned listed = list_processes(device, to_server_or_owner, window, list), busy = 0;
    for (unsigned i = 0; i < listed; i++)
        if (list[i].percent > 0) list[busy++] = list[i];
    if (busy == 0) return NVML_NOT_FOUND;
    /* Callers ask for the size first, and by their second call another process may be busy. */
    if (!samples || *count < busy) return check_room(NULL, count, MAX_CLIENTS);
    *count = busy;
    for (unsigned i = 0; i < busy; i++)
        samples[i] = (struct process_sample){list[i].pid, now, .compute = list[i].percent};
    return NVML_SUCCESS;
}

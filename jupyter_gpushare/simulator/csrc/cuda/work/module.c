#include "cuda/work/module.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "machine.h"

#define ENTRY_DIRECTIVE ".entry"
#define TARGET_DIRECTIVE ".target"
#define TARGET_PREFIX "sm_"
#define SPACE " \t\r\n"

struct module {
    struct object object;
    struct function *functions[KERNEL_COUNT]; /* made on first use */
    char text[];
};

static bool has_entry(const char *text, const char *name) {
    while ((text = strstr(text, ENTRY_DIRECTIVE))) {
        text += strlen(ENTRY_DIRECTIVE);
        text += strspn(text, SPACE);
        size_t length = strcspn(text, SPACE "({");
        if (length == strlen(name) && strncmp(text, name, length) == 0) return true;
    }
    return false;
}

/* PTX runs on its target and on later cards, but `sm_90a` and its like only on that very one. */
static bool suits_the_card(const char *text) {
    const char *target = strstr(text, TARGET_DIRECTIVE);
    if (!target || !(target = strstr(target, TARGET_PREFIX))) return true;
    char *suffix;
    long wanted = strtol(target + strlen(TARGET_PREFIX), &suffix, DECIMAL);
    long present = machine->description.capability_major * DECIMAL + machine->description.capability_minor;
    return *suffix == 'a' ? wanted == present : wanted <= present;
}

ENTRY(cuModuleLoadData, 2000, (handle *name, const char *image)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(name && image);
    if (!strstr(image, ".version")) return CUDA_ERROR_INVALID_IMAGE;
    if (!suits_the_card(image)) return CUDA_ERROR_INVALID_PTX;
    struct module *module = object_create(MODULE, sizeof *module + strlen(image) + 1, context);
    if (!module) return CUDA_ERROR_OUT_OF_MEMORY;
    strcpy(module->text, image);
    *name = module->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuModuleLoadDataEx, 2010,
      (handle *name, const char *image, unsigned count, void *options, void *values)) {
    TRY(staged_failure(__func__));
    CHECK_ARGUMENT(count == 0 || (options && values));
    return cuModuleLoadData(name, image);
}

ENTRY(cuModuleGetFunction, 2000, (handle *name, handle module_name, const char *entry)) {
    ENTER_DRIVER();
    struct module *module = object_require(MODULE, module_name);
    if (!module) return CUDA_ERROR_INVALID_HANDLE;
    CHECK_ARGUMENT(name && entry);
    if (!has_entry(module->text, entry)) return CUDA_ERROR_NOT_FOUND;
    for (int i = 0; i < KERNEL_COUNT; i++) {
        if (strcmp(kernels[i].name, entry) != 0) continue;
        struct function **function = &module->functions[i];
        if (!*function) *function = object_create(FUNCTION, sizeof **function, module->object.owner);
        if (!*function) return CUDA_ERROR_OUT_OF_MEMORY;
        (*function)->kernel = &kernels[i];
        *name = (*function)->object.handle;
        return CUDA_SUCCESS;
    }
    /* Pretending to run it would give wrong results without a word. */
    return CUDA_ERROR_NOT_SUPPORTED;
}

ENTRY(cuModuleUnload, 2000, (handle name)) {
    ENTER_DRIVER();
    struct module *module = object_require(MODULE, name);
    if (!module) return CUDA_ERROR_INVALID_HANDLE;
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (module->functions[i]) object_destroy(&module->functions[i]->object);
    object_destroy(&module->object);
    return CUDA_SUCCESS;
}

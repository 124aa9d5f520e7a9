#include "base/driver.h"

#include <dlfcn.h>

#include "base/system.h"

#define DRIVER_LINK "libgpushare-driver.so"
#define BORROWER_WAIT_LIMIT (5 * SECOND)
#define BORROWER_POLL (20 * MICROSECOND)
enum { CAPTURE_STATUS_NONE = 0, CAPTURE_MODE_RELAXED = 2 };

struct driver driver;
static void *library;
static _Atomic unsigned borrowers, reservations;
static __thread struct {
  bool active;
  int capture_mode;
} borrow;

void *driver_symbol(const char *name) { return library ? dlsym(library, name) : NULL; }

void driver_open(void) {
  /* Already loaded, as the gate's dependency: that is how names we do not wrap resolve. */
  library = dlopen(DRIVER_LINK, RTLD_LAZY | RTLD_NOLOAD);
  driver.complete = true;
#define RESOLVE_CALL(field, symbol, parameters) \
  if (!(driver.field = driver_symbol(symbol))) driver.complete = false;
  DRIVER_CALLS(RESOLVE_CALL)
  /* The newer call tells MIG instances apart, which must not wait for each other. */
  void *instance_uuid = driver_symbol("cuDeviceGetUuid_v2");
  if (instance_uuid) driver.device_uuid = instance_uuid;
}

bool driver_has_primary(CUdevice device) {
  unsigned flags;
  int active = 0;
  return driver.primary_state(device, &flags, &active) == CUDA_SUCCESS && active;
}

int driver_relax_capture_mode(void) {
  int mode = CAPTURE_MODE_RELAXED;
  (void)driver.exchange_capture_mode(&mode); /* Fails only where every call does. */
  return mode;
}

void driver_restore_capture_mode(int mode) { (void)driver.exchange_capture_mode(&mode); }

bool driver_borrow(CUcontext context) { return driver_borrow_current(&(_Atomic CUcontext){context}); }

bool driver_borrow_current(const _Atomic CUcontext *place) {
  borrowers++;
  CUcontext context = reservations == 0 ? *place : NULL;
  if (context && driver.push_context(context) == CUDA_SUCCESS) {
    /* In case a capture was begun by a call newer than this gate. */
    borrow.capture_mode = driver_relax_capture_mode();
    borrow.active = true;
    return true;
  }
  borrowers--;
  return false;
}

void driver_return(void) {
  CUcontext popped;
  /* Both undo what has just succeeded on this thread. */
  driver_restore_capture_mode(borrow.capture_mode);
  (void)driver.pop_context(&popped);
  borrow.active = false;
  borrowers--;
}

bool driver_is_borrowed_here(void) { return borrow.active; }

void driver_reserve(void) {
  reservations++;
  uint64_t deadline = now_ns() + BORROWER_WAIT_LIMIT;
  while (borrowers > (borrow.active ? 1u : 0u) && now_ns() < deadline) nap(BORROWER_POLL);
}

void driver_release(void) { reservations--; }

bool driver_is_reserved(void) { return reservations != 0; }

bool driver_is_capturing(CUstream stream) {
  int status = CAPTURE_STATUS_NONE;
  /* An error means, among others, the legacy stream beside a blocking stream's capture. */
  return driver.stream_is_capturing(stream, &status) != CUDA_SUCCESS || status != CAPTURE_STATUS_NONE;
}

bool driver_record(CUevent *event, unsigned flags, CUstream stream) {
  if (driver_is_capturing(stream)) return false;
  if (!*event && driver.event_create(event, flags) != CUDA_SUCCESS) {
    *event = NULL;
    return false;
  }
  return driver.event_record(*event, stream) == CUDA_SUCCESS;
}

void driver_discard(CUevent *event) {
  if (*event) (void)driver.event_destroy(*event); /* Fails only where the context is lost anyway. */
  *event = NULL;
}

void driver_after_fork(void) { borrowers = reservations = 0; }

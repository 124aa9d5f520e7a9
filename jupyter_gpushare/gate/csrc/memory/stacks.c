#include "memory/stacks.h"

#include <stdlib.h>

#include "base/system.h"

enum { ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR = 39 };

static struct stack {
  struct stack *next;
  CUcontext context;
  struct device *device;
  size_t limit; /* The program's. */
  uint64_t size;
  bool is_parked; /* Until a wake has succeeded as a whole. */
  bool refuses;
} *first;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void count(struct stack *stack, uint64_t size, bool is_parked) {
  *(stack->is_parked ? &stack->device->shrunk : &stack->device->stack) -= stack->size;
  *(is_parked ? &stack->device->shrunk : &stack->device->stack) += size;
  stack->size = size;
  stack->is_parked = is_parked;
}

static uint64_t threads_of(const struct device *device) {
  int multiprocessors, each;
  bool is_known = cuda.attribute(&multiprocessors, ATTRIBUTE_MULTIPROCESSORS, device->ordinal) == CUDA_SUCCESS &&
                  cuda.attribute(&each, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR, device->ordinal) == CUDA_SUCCESS;
  return is_known ? (uint64_t)multiprocessors * (uint64_t)each : 0;
}

static void measure(struct stack *stack) {
  if (stack->is_parked || stack->refuses || !driver_borrow(stack->context)) return;
  if (cuda.get_limit(&stack->limit, LIMIT_STACK_SIZE) != CUDA_SUCCESS) stack->limit = 0;
  count(stack, stack->limit * threads_of(stack->device), false);
  driver_return();
}

void stacks_measure(CUcontext context, struct device *device) {
  if (!device || !cuda.can_remap || !cuda.get_limit || !cuda.set_limit || driver_is_borrowed_here()) return;
  pthread_mutex_lock(&lock);
  struct stack *stack = first;
  while (stack && stack->context != context) stack = stack->next;
  if (!stack && (stack = malloc(sizeof *stack))) {
    *stack = (struct stack){.next = first, .context = context, .device = device};
    first = stack;
  }
  if (stack) measure(stack);
  pthread_mutex_unlock(&lock);
  holdings_publish();
}

void stacks_measure_all(const struct device *device) {
  pthread_mutex_lock(&lock);
  for (struct stack *stack = first; stack; stack = stack->next)
    if (stack->device == device) measure(stack);
  pthread_mutex_unlock(&lock);
}

void stacks_forget(CUcontext context) {
  pthread_mutex_lock(&lock);
  for (struct stack **place = &first, *stack; (stack = *place);) {
    if (stack->context != context) {
      place = &stack->next;
      continue;
    }
    *place = stack->next;
    count(stack, 0, false);
    free(stack);
  }
  pthread_mutex_unlock(&lock);
}

static CUresult set_limit(const struct stack *stack, size_t limit) {
  if (!driver_borrow(stack->context)) return CUDA_ERROR_NOT_READY;
  CUresult result = cuda.set_limit(LIMIT_STACK_SIZE, limit);
  driver_return();
  return result;
}

bool stacks_shrink(const struct device *device) {
  bool all_obeyed = true;
  pthread_mutex_lock(&lock);
  for (struct stack *stack = first; stack; stack = stack->next) {
    if (stack->device != device || stack->is_parked || stack->size == 0) continue;
    stack->refuses = set_limit(stack, 0) != CUDA_SUCCESS;
    count(stack, stack->refuses ? 0 : stack->size, !stack->refuses);
    all_obeyed &= !stack->refuses;
  }
  pthread_mutex_unlock(&lock);
  return all_obeyed;
}

CUresult stacks_restore(void) {
  CUresult result = CUDA_SUCCESS;
  pthread_mutex_lock(&lock);
  for (const struct stack *stack = first; stack && result == CUDA_SUCCESS; stack = stack->next) {
    if (stack->is_parked) result = set_limit(stack, stack->limit);
    /* Any other error must not keep the program from its data: a launch gets the stack that it needs. */
    if (result != CUDA_ERROR_OUT_OF_MEMORY && result != CUDA_ERROR_NOT_READY) result = CUDA_SUCCESS;
  }
  pthread_mutex_unlock(&lock);
  return result;
}

void stacks_undo_restore(void) {
  pthread_mutex_lock(&lock);
  for (const struct stack *stack = first; stack; stack = stack->next)
    if (stack->is_parked) (void)set_limit(stack, 0); /* If this fails, the next wake merely needs less. */
  pthread_mutex_unlock(&lock);
}

void stacks_note_awake(void) {
  pthread_mutex_lock(&lock);
  for (struct stack *stack = first; stack; stack = stack->next) count(stack, stack->size, false);
  pthread_mutex_unlock(&lock);
}

void stacks_after_fork(void) {
  first = NULL;
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

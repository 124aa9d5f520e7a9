/* Clocks, futexes and threads. */
#pragma once
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/checkpoint.h"

#define EXPORTED __attribute__((visibility("default")))
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

static inline uint32_t bit(unsigned device) { return UINT32_C(1) << device; }

static inline uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t mixed = (a ^ (b + (a << 6))) * UINT64_C(0x9e3779b97f4a7c15);
  return mixed ^ (mixed >> 29);
}

static inline uint64_t now_ns(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now); /* Cannot fail for this clock. */
  return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec as_timespec(uint64_t ns) {
  return (struct timespec){.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};
}

/* These three may return early for any reason: every caller loops on its own condition. */
static inline void nap(uint64_t ns) {
  struct timespec length = as_timespec(ns);
  (void)nanosleep(&length, NULL);
}

static inline void futex_wait(const _Atomic uint32_t *word, uint32_t unchanged, uint64_t limit_ns) {
  struct timespec limit = as_timespec(limit_ns);
  (void)syscall(SYS_futex, word, FUTEX_WAIT, unchanged, &limit, NULL, 0);
}

static inline void futex_wake(const _Atomic uint32_t *word) {
  (void)syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Not through stdio, whose lock the program may hold. */
static inline void complain(const char *line) {
  if (write(STDERR_FILENO, line, strlen(line)) < 0) return; /* There is nobody else to tell. */
}

static inline void *run_thread(void *body) {
  checkpoint_note_own_thread();
  return ((void *(*)(void *))body)(NULL);
}

/* The thread blocks every signal, so the program's handlers run where they always did. */
static inline bool start_thread(void *(*body)(void *), const char *name) {
  sigset_t all, before;
  pthread_t thread;
  if (sigfillset(&all) != 0 || pthread_sigmask(SIG_SETMASK, &all, &before) != 0) return false;
  bool started = pthread_create(&thread, NULL, run_thread, (void *)body) == 0;
  (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (started) {
    (void)pthread_setname_np(thread, name);
    (void)pthread_detach(thread);
  }
  return started;
}

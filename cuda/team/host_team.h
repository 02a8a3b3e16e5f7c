// On the host a team is one thread, and OpenMP runs teams side by side.
#pragma once

#include "team/prelude.h"

#define SHARED(Type, name) Type name

namespace fsa {

struct Team : Solo {
  int index, count, lane;
};

template <class T>
KERNEL T atomic_load(const T& target) { return target; }

template <class T>
KERNEL void atomic_store(T& target, T value) { target = value; }

// This and `atomic_compare_swap` return the value that was there before.
template <class T>
KERNEL T atomic_add(T& target, T value) {
  const T old = target;
  target = old + value;
  return old;
}

template <class T>
KERNEL T atomic_compare_swap(T& target, T expected, T value) {
  const T old = target;
  if (old == expected) target = value;
  return old;
}

template <class T>
KERNEL void atomic_max(T& target, T value) { target = larger(target, value); }

template <class T>
KERNEL void atomic_min(T& target, T value) { target = smaller(target, value); }

KERNEL void prefetch(const void* address) { __builtin_prefetch(address); }

// Flattening lets the compiler keep a kernel's SHARED counters in registers.
template <class Kernel>
__attribute__((flatten, noinline)) void run_team(const Kernel kernel, int index, int count, int lane) {
  Team team{{}, index, count, lane};
  kernel(team);
}

template <class Kernel>
void run_teams(const Kernel& kernel, int count, [[maybe_unused]] int threads) {
#ifdef _OPENMP
  // With one thread OpenMP is never entered: in a forked process its thread pool would hang.
  if (threads > 1 && count > 1) {
    // All of torch's threads take part, however few the teams, or the pool would shrink and regrow.
    int lanes = 0, lane = -1;
#pragma omp parallel for schedule(dynamic) num_threads(threads) firstprivate(lane)
    for (int index = 0; index < count; ++index) {
      if (lane < 0) lane = __atomic_fetch_add(&lanes, 1, __ATOMIC_RELAXED);
      run_team(kernel, index, count, lane);
    }
    return;
  }
#endif
  for (int index = 0; index < count; ++index) run_team(kernel, index, count, 0);
}

}  // namespace fsa

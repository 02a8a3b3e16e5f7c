// On the host a team is one thread, and OpenMP runs teams side by side.
#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include "team/interrupts.h"
#include "team/prelude.h"

#define SHARED(Type, name) Type name

namespace fsa {

struct Team : Solo {
  int index, count, lane;
};

template <class T>
KERNEL const T& parked(Team&, const T& value) { return value; }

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

KERNEL uint64 high_product(uint64 a, uint64 b) { return uint64(static_cast<unsigned __int128>(a) * b >> 64); }

KERNEL void prefetch(const void* address) { __builtin_prefetch(address); }

// Flattening lets the compiler keep a kernel's SHARED counters in registers.
template <class Kernel>
__attribute__((flatten, noinline)) void run_team(const Kernel kernel, int index, int count, int lane) {
  Team team{{}, index, count, lane};
  kernel(team);
}

// Waits for the other threads' teams, and meanwhile goes on asking whether they should stop.
inline void await_teams(const std::atomic<int>& unfinished, Watch& watch) {
  constexpr int kEagerRounds = 20000;
  for (int64 round = 0; unfinished.load(std::memory_order_relaxed) && !watch.is_stopped(); ++round) {
    if (round < kEagerRounds) std::this_thread::yield();
    else std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// The caller has a Watch.
inline void share_teams(void (*run)(const void*, int, int, int), const void* kernel, int count, int threads) {
  std::atomic<int> lanes = 0, unfinished = count;
  std::atomic<int64> next = 0;
  Watch* const callers = Watch::current;
  const auto work = [&] {
    std::optional<Watch> own;
    if (Watch::current != callers) own.emplace(callers->stopped, nullptr);
    try {
      for (int64 index, lane = -1; (index = next++) < count; --unfinished) {
        if (lane < 0) lane = lanes++;
        if (index) interruption_point();
        run(kernel, int(index), count, int(lane));
      }
      if (!own) await_teams(unfinished, *callers);
    } catch (const Interrupted&) {  // No exception may leave an OpenMP thread.
    }
  };
  // With one thread OpenMP is never entered: in a forked process its thread pool would hang.
  if (threads > 1 && count > 1) {
    // All of torch's threads take part, however few the teams, or the pool would shrink and regrow.
#pragma omp parallel num_threads(threads)
    work();
  } else {
    work();
  }
  if (callers->stopped) throw Interrupted();
}

template <class Kernel>
void run_teams(const Kernel& kernel, int count, int threads) {
  const auto run = [](const void* kernel, int index, int count, int lane) {
    run_team(*static_cast<const Kernel*>(kernel), index, count, lane);
  };
  share_teams(run, &kernel, count, threads);
}

}  // namespace fsa

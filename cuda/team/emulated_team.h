// For tests: a team is several real threads with real barriers, so that ThreadSanitizer sees the
// races that a GPU would have. Atomics are relaxed, as they are there, and so order nothing.
#pragma once

#include <pthread.h>

#include <thread>
#include <vector>

#include "team/prelude.h"

#define SHARED(Type, name)                                         \
  static_assert(sizeof(Type) <= sizeof(Block::shared), "too big"); \
  Type& name = *reinterpret_cast<Type*>(team.block->shared)

namespace fsa {

constexpr int kEmulatedTeamSize = 3;  // Not a power of two, so that few loops divide evenly.

// What the workers of one lane have in common.
struct Block {
  pthread_barrier_t barrier;
  int64 offered[kEmulatedTeamSize];
  int64 board[kEmulatedTeamSize];
  alignas(8) char shared[16384];
};

struct Team {
  static constexpr int size = kEmulatedTeamSize;
  int index, count, lane, rank;
  Block* block;

  void sync() const { pthread_barrier_wait(&block->barrier); }

  template <class T, class Op>
  T reduce(T value, Op op) const {
    offer(value);
    value = offered<T>(0);
    for (int other = 1; other < size; ++other) value = op(value, offered<T>(other));
    sync();
    return value;
  }

  template <class T>
  T scan(T value, T& total) const {
    offer(value);
    T before = total = 0;
    for (int other = 0; other < size; ++other) {
      if (other == rank) before = total;
      total += offered<T>(other);
    }
    sync();
    return before;
  }

  int64* board() const { return block->board; }

 private:
  template <class T>
  void offer(T value) const {
    static_assert(sizeof(T) <= sizeof(int64), "a warp shuffles at most 8 bytes");
    memcpy(&block->offered[rank], &value, sizeof(T));
    sync();
  }

  template <class T>
  T offered(int by) const {
    T value;
    memcpy(&value, &block->offered[by], sizeof(T));
    return value;
  }
};

template <class T>
T atomic_load(const T& target) {
  T value;
  __atomic_load(&target, &value, __ATOMIC_RELAXED);
  return value;
}

template <class T>
void atomic_store(T& target, T value) { __atomic_store(&target, &value, __ATOMIC_RELAXED); }

template <class T>
T atomic_compare_swap(T& target, T expected, T value) {
  __atomic_compare_exchange(&target, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T, class Op>
T atomic_update(T& target, T value, Op op) {
  T old = atomic_load(target), updated;
  do updated = op(old, value);
  while (!__atomic_compare_exchange(&target, &old, &updated, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

template <class T>
T atomic_add(T& target, T value) { return atomic_update(target, value, Plus()); }

template <class T>
void atomic_max(T& target, T value) { atomic_update(target, value, larger<T>); }

template <class T>
void atomic_min(T& target, T value) { atomic_update(target, value, smaller<T>); }

inline void prefetch(const void*) {}

template <class Kernel>
void run_teams(const Kernel& kernel, int count, int threads) {
  const int lanes = smaller(count, threads);
  std::vector<Block> blocks(lanes);
  std::vector<std::thread> workers;
  for (int lane = 0; lane < lanes; ++lane) {
    Block* const block = &blocks[lane];
    pthread_barrier_init(&block->barrier, nullptr, Team::size);
    memset(block->shared, 0x5a, sizeof(block->shared));  // Shared memory does not start at zero.
    for (int rank = Team::size - 1; rank >= 0; --rank) {
      workers.emplace_back([=, &kernel] {
        for (int index = lane; index < count; index += lanes) {
          Team team{index, count, lane, rank, block};
          kernel(team);
          team.sync();  // The lane's next team reuses the block.
        }
      });
    }
  }
  for (std::thread& worker : workers) worker.join();
  for (Block& block : blocks) pthread_barrier_destroy(&block.barrier);
}

}  // namespace fsa

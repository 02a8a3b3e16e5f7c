// On a GPU a team is a thread block. The launcher defines TEAM_SIZE, a power of two from 32.
#pragma once

#include "team/prelude.h"

#define SHARED(Type, name) __shared__ Type name

namespace fsa {

struct Team {
  static constexpr int size = TEAM_SIZE;
  int index, count, lane, rank;
  int tally_turn = 0;  // See tally.h.

  KERNEL Team() : index(blockIdx.x), count(gridDim.x), lane(blockIdx.x), rank(threadIdx.x) {}
  Team(const Team&) = delete;  // It counts turns.

  KERNEL void sync() const { __syncthreads(); }

  template <class T, class Op>
  KERNEL T reduce(T value, Op op) {
    T* const of_warp = warp_results<T>();
    for (int step = 16; step > 0; step /= 2) value = op(value, __shfl_xor_sync(kWholeWarp, value, step));
    if (unsigned(rank) % 32 == 0) of_warp[unsigned(rank) / 32] = value;
    sync();
    T parts[kWarps];
    for (int warp = 0; warp < kWarps; ++warp) parts[warp] = of_warp[warp];
    for (int count = kWarps / 2; count > 0; count /= 2)
      for (int i = 0; i < count; ++i) parts[i] = op(parts[2 * i], parts[2 * i + 1]);
    return parts[0];
  }

  template <class T>
  KERNEL T scan(T value, T& total) {
    T inclusive = value;
    for (int step = 1; step < 32; step *= 2) {
      const T lower = __shfl_up_sync(kWholeWarp, inclusive, step);
      if (unsigned(rank) % 32 >= step) inclusive += lower;
    }
    T* const of_warp = warp_results<T>();
    if (unsigned(rank) % 32 == 31) of_warp[unsigned(rank) / 32] = inclusive;
    sync();
    T before = 0;
    total = 0;
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp == unsigned(rank) / 32) before = total;
      total += of_warp[warp];
    }
    return before + (inclusive - value);
  }

  // One slot per worker, for `each_range`.
  KERNEL int64* board() const {
    __shared__ int64 slots[size];
    return slots;
  }

 private:
  static constexpr int kWarps = size / 32;
  static constexpr unsigned kWholeWarp = 0xffffffffu;

  // Collectives alternate between two arrays, so that each needs only one barrier: the next keeps a fast worker from
  // overwriting what a slow one has yet to read.
  template <class T>
  KERNEL T* warp_results() {
    __shared__ __align__(16) T results[2][kWarps];
    return results[parity_ ^= 1];
  }

  int parity_ = 0;
};

template <class T>
KERNEL const T& parked(Team& team, const T& value) {
  __shared__ __align__(16) uint8 bytes[sizeof(T)];
  if (team.rank == 0) *reinterpret_cast<T*>(bytes) = value;
  team.sync();
  return *reinterpret_cast<T*>(bytes);
}

template <class T>
KERNEL T atomic_load(const T& target) { return *static_cast<const volatile T*>(&target); }

template <class T>
KERNEL void atomic_store(T& target, T value) { *static_cast<volatile T*>(&target) = value; }

template <class T>
KERNEL T atomic_add(T& target, T value) { return atomicAdd(&target, value); }

template <class T>
KERNEL T atomic_compare_swap(T& target, T expected, T value) { return atomicCAS(&target, expected, value); }

KERNEL void atomic_max(int& target, int value) { atomicMax(&target, value); }
KERNEL void atomic_min(int& target, int value) { atomicMin(&target, value); }

// Floats with a clear sign bit are ordered as ints, and the others in reverse as unsigned.
KERNEL void atomic_max(float& target, float value) {
  if (__float_as_int(value) >= 0) atomicMax(reinterpret_cast<int*>(&target), __float_as_int(value));
  else atomicMin(reinterpret_cast<unsigned*>(&target), __float_as_uint(value));
}

KERNEL uint64 high_product(uint64 a, uint64 b) { return __umul64hi(a, b); }

KERNEL void prefetch(const void*) {}

template <class Kernel>
KERNEL void run_team(const Kernel& kernel) {
  Team team;
  kernel(team);
}

}  // namespace fsa

// On a GPU a team is a thread block. The launcher defines TEAM_SIZE, a multiple of 32.
#pragma once

#include "team/prelude.h"

#define SHARED(Type, name) __shared__ Type name

namespace fsa {

struct Team {
  static constexpr int size = TEAM_SIZE;
  int index, count, lane, rank;

  KERNEL void sync() const { __syncthreads(); }

  template <class T, class Op>
  KERNEL T reduce(T value, Op op) const {
    T* const of_warp = warp_results<T>();
    for (int step = 16; step > 0; step /= 2) value = op(value, __shfl_xor_sync(kWholeWarp, value, step));
    if (rank % 32 == 0) of_warp[rank / 32] = value;
    sync();
    value = of_warp[0];
    for (int warp = 1; warp < kWarps; ++warp) value = op(value, of_warp[warp]);
    sync();  // The next collective overwrites `of_warp`.
    return value;
  }

  template <class T>
  KERNEL T scan(T value, T& total) const {
    T* const of_warp = warp_results<T>();
    T inclusive = value;
    for (int step = 1; step < 32; step *= 2) {
      const T lower = __shfl_up_sync(kWholeWarp, inclusive, step);
      if (rank % 32 >= step) inclusive += lower;
    }
    if (rank % 32 == 31) of_warp[rank / 32] = inclusive;
    sync();
    T before = inclusive - value;
    total = 0;
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < rank / 32) before += of_warp[warp];
      total += of_warp[warp];
    }
    sync();  // The next collective overwrites `of_warp`.
    return before;
  }

  // One slot per worker, for the primitives of share.h.
  KERNEL int64* board() const {
    __shared__ int64 slots[size];
    return slots;
  }

 private:
  static constexpr int kWarps = size / 32;
  static constexpr unsigned kWholeWarp = 0xffffffffu;

  template <class T>
  KERNEL T* warp_results() const {
    __shared__ T results[kWarps];
    return results;
  }
};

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

KERNEL void prefetch(const void*) {}

template <class Kernel>
KERNEL void run_team(const Kernel& kernel) {
  Team team{int(blockIdx.x), int(gridDim.x), int(blockIdx.x), int(threadIdx.x)};
  kernel(team);
}

}  // namespace fsa

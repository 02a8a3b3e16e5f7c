// The vocabulary of kernel text. NVRTC has no standard headers, so kernels use only what is here.
#pragma once

#ifdef __CUDACC_RTC__
#define KERNEL __device__ __forceinline__
#else
#include <math.h>
#include <string.h>
#define KERNEL inline
#endif

// The GPU simulator's strict build checks every index into a Span.
#ifdef FSA_CHECK_BOUNDS
#define CHECK_BOUNDS(condition) (condition) ? void() : __trap()
#else
#define CHECK_BOUNDS(condition)
#endif

namespace fsa {

using uint8 = unsigned char;
using int16 = short;
using int64 = long long;
using uint64 = unsigned long long;

constexpr int kMaxInt = 0x7fffffff;
constexpr float kLowestFloat = -3.402823466e38f;

template <class To, class From>
KERNEL To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

KERNEL float infinity() { return bit_cast<float>(0x7f800000); }

template <class T>
KERNEL T smaller(T a, T b) { return b < a ? b : a; }

template <class T>
KERNEL T larger(T a, T b) { return b > a ? b : a; }

// Operators for `reduce`. Max and Min let a NaN through, whichever side it is on.
struct Plus {
  template <class T>
  KERNEL T operator()(T a, T b) const { return a + b; }
};
struct Times {
  template <class T>
  KERNEL T operator()(T a, T b) const { return a * b; }
};
struct Max {
  template <class T>
  KERNEL T operator()(T a, T b) const { return b > a || b != b ? b : a; }
};
struct Min {
  template <class T>
  KERNEL T operator()(T a, T b) const { return b < a || b != b ? b : a; }
};
struct BitOr {
  KERNEL int operator()(int a, int b) const { return a | b; }
};

// For each type of value: the type to accumulate it in, and the unsigned integer of its size.
// Integers accumulate unsigned, where overflow wraps round as it does in torch.
template <class T> struct Traits;
template <> struct Traits<int> { using Wide = uint64; using Bits = unsigned; static constexpr bool kReal = false; };
template <> struct Traits<int64> { using Wide = uint64; using Bits = uint64; static constexpr bool kReal = false; };
template <> struct Traits<float> { using Wide = double; using Bits = unsigned; static constexpr bool kReal = true; };
template <> struct Traits<double> { using Wide = double; using Bits = uint64; static constexpr bool kReal = true; };

// An unsigned integer that orders as the value does. Both zeros are equal, and NaN is the largest.
template <class T>
KERNEL typename Traits<T>::Bits ordered_bits(T value) {
  using Bits = typename Traits<T>::Bits;
  constexpr Bits kSign = Bits(1) << (8 * sizeof(T) - 1);
  if constexpr (Traits<T>::kReal) {
    const Bits bits = bit_cast<Bits>(value);
    const Bits negative = Bits(0) - (bits >> (8 * sizeof(T) - 1));  // All ones or none: signs are unpredictable.
    return value != value ? ~Bits(0) : kSign + (((bits & ~kSign) ^ negative) - negative);
  } else {
    return Bits(value) ^ kSign;
  }
}

KERNEL float from_ordered_bits(unsigned bits) { return bit_cast<float>(bits >> 31 ? bits & 0x7fffffffu : 0u - bits); }

// A contiguous tensor, as the launcher passes it.
template <class T>
struct Span {
  T* data;
  int64 length;

  KERNEL int64 size() const { return length; }
  KERNEL T& operator[](int64 i) const {
    CHECK_BOUNDS(0 <= i && i < length);
    return data[i];
  }
  KERNEL Span slice(int64 begin, int64 end) const {
    CHECK_BOUNDS(0 <= begin && begin <= end && end <= length);
    return {data + begin, end - begin};
  }
  // Row `i` of a matrix that is `width` wide.
  KERNEL Span row(int64 i, int64 width) const { return slice(i * width, (i + 1) * width); }
};

struct Range {
  int begin, end;
  KERNEL int size() const { return end - begin; }
};

// The first i in [begin, end) for which `reached(i)` holds, or `end`. It must hold from there on.
template <class Index, class Predicate>
KERNEL Index first_where(Index begin, Index end, Predicate reached) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (reached(middle)) end = middle;
    else begin = middle + 1;
  }
  return begin;
}

// A crew of one: the whole team on the host, and a worker on its own elsewhere.
struct Solo {
  static constexpr int rank = 0;
  static constexpr int size = 1;

  KERNEL void sync() const {}
  template <class T, class Op>
  KERNEL T reduce(T value, Op) const { return value; }
  template <class T>
  KERNEL T scan(T value, T& total) const {
    total = value;
    return 0;
  }
};

}  // namespace fsa

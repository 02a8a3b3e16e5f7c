// Floats as they lie in memory, so that a kernel reads and writes half precision with no wider copy.
// A kernel takes `Bits`, the stored type; `Real`, the type that it computes in; and one of these formats.
// They have no branches, so that loops over them vectorise, and they round to nearest even, as torch does.
#pragma once

#include "team/simd.h"

namespace fsa {

struct NativeFormat {
  template <class Real>
  static KERNEL Real load(Real value) { return value; }
  template <class Real>
  static KERNEL Real store(Real value) { return value; }
};

struct BFloat16Format {
  static KERNEL float load(int16 bits) { return bit_cast<float>(unsigned(bits) << 16); }
  static KERNEL int16 store(float value) {
    const unsigned bits = bit_cast<unsigned>(value);
    return int16(value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
  }
};

struct Float16Format {
  static constexpr unsigned kRebias = (127u - 15u) << 23;

  static KERNEL float load(int16 bits) {
    const int size = bits & 0x7fff;
    const unsigned normal = (unsigned(size) << 13) + (size >= 0x7c00 ? 2 * kRebias : kRebias);
    const unsigned subnormal = bit_cast<unsigned>(float(size) * 0x1p-24f);
    return bit_cast<float>((size < 0x400 ? subnormal : normal) | (unsigned(bits) & 0x8000u) << 16);
  }
  static KERNEL int16 store(float value) {
    const unsigned size = bit_cast<unsigned>(value) & 0x7fffffffu;
    const unsigned normal = (size - kRebias + 0xfffu + (size >> 13 & 1)) >> 13;
    // Adding one half rounds to a multiple of 2^-24, which it leaves in the low bits.
    const unsigned subnormal = bit_cast<unsigned>(bit_cast<float>(size) + 0.5f) - bit_cast<unsigned>(0.5f);
    const unsigned finite = size < 113u << 23 ? subnormal : normal;
    const unsigned beyond = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
    return int16((size < 143u << 23 ? finite : beyond) | (bit_cast<unsigned>(value) >> 16 & 0x8000u));
  }
};

// Floats of any format, for kernels that spend little of their time reading them. At most one member is given.
struct AnyFloats {
  Span<const float> singles;
  Span<const double> doubles;
  Span<const int16> halves;
  Span<const int16> bfloats;

  KERNEL int64 size() const { return singles.size() + doubles.size() + halves.size() + bfloats.size(); }
  KERNEL double operator[](int64 i) const {
    if (singles.size()) return singles[i];
    if (doubles.size()) return doubles[i];
    return halves.size() ? Float16Format::load(halves[i]) : BFloat16Format::load(bfloats[i]);
  }
  // Calls `use(read)`, where `read(i)` is `(*this)[i]`, and on the host has no branch for float32.
  template <class Use>
  KERNEL void with_reader(Use use) const {
    if (Team::size == 1 && singles.size()) use([&](int64 i) { return double(singles[i]); });
    else use([&](int64 i) { return (*this)[i]; });
  }
};

// Where results go, in either precision; or nowhere.
struct SomeFloats {
  Span<float> singles;
  Span<double> doubles;

  KERNEL int64 size() const { return singles.size() + doubles.size(); }
  template <class Value>
  KERNEL void fill(Team& team, int64 first, int64 count, Value value) const {
    if (singles.size()) EACH(i, count) singles[first + i] = float(value(i));
    if (doubles.size()) EACH(i, count) doubles[first + i] = value(i);
  }
};

}  // namespace fsa

#define REGISTER_FORMATS(Kernel)                       \
  REGISTER_SIMD(Kernel<float, float, NativeFormat>);   \
  REGISTER_SIMD(Kernel<double, double, NativeFormat>); \
  REGISTER_SIMD(Kernel<int16, float, Float16Format>);  \
  REGISTER_SIMD(Kernel<int16, float, BFloat16Format>)

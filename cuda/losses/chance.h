// Probabilities that cannot underflow: mantissa * 2^twos, with the exponent in a float of its own.
//
// They have the range of logs, yet adding two takes no exp or log, and every sum is accurate to the
// mantissa's last place however small it is. Rescaling by a frame's maximum gives neither: in blank-heavy
// output, the states that matter lie thousands of nats below it. Zero is any mantissa with twos = -inf.
#pragma once

#include "team/simd.h"

namespace fsa {

// A `Value` is a float, a double, or `Floats`: a float in each of several slots, with the same arithmetic.
// 2^-kNegligible is a share that no rounded sum can show.
template <class Value> struct Format;
template <> struct Format<float> {
  using Real = float;
  using Bits = unsigned;
  static constexpr int kFraction = 23, kNegligible = 40;
};
template <> struct Format<double> {
  using Real = double;
  using Bits = uint64;
  static constexpr int kFraction = 52, kNegligible = 200;
};

#ifdef __CUDACC_RTC__
using Floats = float;  // A GPU's vectors are its warps.
#else
using Floats = float __attribute__((vector_size(32)));
template <> struct Format<Floats> : Format<float> { using Bits = unsigned __attribute__((vector_size(32))); };
#endif

template <class Value>
KERNEL typename Format<Value>::Real& in_slot(Value& value, int slot) {
  return reinterpret_cast<typename Format<Value>::Real*>(&value)[slot];
}

template <class Value>
struct alignas(2 * sizeof(Value)) Chance {
  using Real = typename Format<Value>::Real;
  using Bits = typename Format<Value>::Bits;
  using Weight = Chance<Real>;  // That of one slot.
  using Share = Value;  // A posterior.
  static constexpr bool kHasCosts = false;
  static constexpr int kSlots = sizeof(Value) / sizeof(Real), kFraction = Format<Value>::kFraction;
  static constexpr Real kNegligible = Format<Value>::kNegligible;
  static constexpr Real kRounder = Real(3ll << (kFraction - 1));  // Adding it leaves an integer in the low bits.

  Value mantissa, twos;

  // An array of them, field by field, so that a loop over it vectorises. So do loops that use `copied` and `assign`.
  template <int kCount>
  struct Fields {
    Value mantissas[kCount], twos[kCount];

    KERNEL Chance get(int i) const { return {mantissas[i], twos[i]}; }
    KERNEL void set(int i, const Chance& chance) { mantissas[i] = chance.mantissa, twos[i] = chance.twos; }
  };
  KERNEL Chance copied() const { return {mantissa, twos}; }
  KERNEL void assign(const Chance& other) { mantissa = other.mantissa, twos = other.twos; }

  static KERNEL Value all(Real value) { return value - Value{}; }
  static KERNEL Chance zero() { return {all(1), all(-infinity())}; }
  static KERNEL Chance one() { return {all(1), all(0)}; }

  // NaN and +inf give a mantissa of NaN, which arithmetic may lose: ask `spoiled` at once.
  static KERNEL Chance from_log(Value score) {
    constexpr Real kHigh = Real(0.693359375), kLow = Real(-2.1219444005469058277e-4);  // ln 2
    const Value twos = score * Real(1.4426950408889634) + kRounder - kRounder;
    const Value rest = smaller(all(1), larger(all(-1), score - twos * kHigh - twos * kLow));
    return {simd_exp(rest) + (twos < infinity() ? 0 : twos - twos), twos};
  }
  // A step whose chance is yet to be found from its score, by `settled`.
  static KERNEL Chance pending(double score, double) { return {all(1), all(Real(score))}; }
  KERNEL Chance settled() const { return from_log(twos); }

  KERNEL bool spoiled() const { return mantissa != mantissa; }
  KERNEL double to_log() const { return log(double(mantissa)) + double(twos) * 0.6931471805599453; }

  KERNEL Chance<Real> get(int slot) const {
    return {reinterpret_cast<const Real*>(&mantissa)[slot], reinterpret_cast<const Real*>(&twos)[slot]};
  }
  KERNEL void set(int slot, const Chance<Real>& chance) {
    in_slot(mantissa, slot) = chance.mantissa;
    in_slot(twos, slot) = chance.twos;
  }

  // The mantissa for an exponent of `top`, which is no lower. It stops shrinking once it is negligible.
  // The gap is compared as an unsigned integer, so that the NaN between two zeros counts as wide.
  KERNEL Value under(const Value& top) const {
    return halved(bit_cast<Value>(smaller(bit_cast<Bits>(top - twos), bit_cast<Bits>(all(kNegligible)))));
  }

  // As a plain number, for a posterior. Rounding in a huge exponent cannot make it huge.
  KERNEL Value plain() const {
    const Value found = halved(larger(all(-4), -twos));
    return twos > -kNegligible ? found : all(0);
  }

  KERNEL void add_to(Value& share) const {
    if constexpr (kSlots > 1) share += plain();  // Only on the host.
    else if (twos > -kNegligible) atomic_add(share, plain());
  }

  // With a mantissa in [1, 2). Sums and products let it drift, so each frame does this once.
  KERNEL Chance normalized() const {
    const Bits bits = bit_cast<Bits>(mantissa), unit = bit_cast<Bits>(all(1));
    const Bits excess = (bits >> kFraction) - (unit >> kFraction);
    const Value more = bit_cast<Value>(bit_cast<Bits>(all(kRounder)) + excess) - kRounder;
    return {bit_cast<Value>(bits - (excess << kFraction)), twos + more};
  }

  // The inverse of zero is zero.
  KERNEL Chance inverse() const { return {1 / mantissa, twos > -infinity() ? -twos : twos}; }

  template <class Other>
  KERNEL Chance operator*(const Chance<Other>& other) const { return {mantissa * other.mantissa, twos + other.twos}; }
  KERNEL Chance operator+(const Chance& other) const {
    const Value top = larger(twos, other.twos);
    return {under(top) + other.under(top), top};
  }
  template <int kCount>
  KERNEL Chance plus(const Chance (&others)[kCount]) const {
    Value top = twos;
    WHOLLY_UNROLLED for (const Chance& other : others) top = fmax(top, other.twos);
    Value sum = under(top);
    WHOLLY_UNROLLED for (const Chance& other : others) sum += other.under(top);
    return {sum, top};
  }
  // The sum over the workers of a crew.
  template <class Crew>
  KERNEL Chance summed(Crew& crew) const {
    const Value top = crew.reduce(twos, Max());
    return {crew.reduce(under(top), Plus()), top};
  }

 private:
  KERNEL Value halved(const Value& times) const {
    return bit_cast<Value>(bit_cast<Bits>(mantissa) - (bit_cast<Bits>(times + kRounder) << kFraction));
  }
};

// An array, seen as one of structs.
template <class Struct, class Real>
KERNEL Span<Struct> view_as(Span<Real> floats) {
  return {reinterpret_cast<Struct*>(floats.data), floats.size() / int64(sizeof(Struct) / sizeof(Real))};
}

}  // namespace fsa

// The expectation semiring. Each path has a cost, the sum of those of its steps, and a number holds the chance of some
// paths together with that chance times their mean cost. This is also a chance with its derivative, as the scores move
// in the direction of the costs, so forward-backward over these gives second derivatives.
//
// It is always in double precision, since a covariance is a small difference of large means.
#pragma once

#include "losses/chance.h"

namespace fsa {

// A posterior, and its covariance with the cost.
struct Moments {
  double posterior, covariance;

  KERNEL void operator+=(const Moments& other) { posterior += other.posterior, covariance += other.covariance; }
};

// It has the interface of a Chance. Paths of negligible chance add nothing, even at an infinite cost.
struct Expectation {
  using Real = double;
  using Weight = Expectation;
  using Share = Moments;
  using Plain = Chance<double>;
  static constexpr int kSlots = 1;
  static constexpr bool kHasCosts = true;

  double mantissa, twos;
  double moment;  // The mantissa times the mean cost.

  template <int kCount>
  struct Fields {
    double mantissas[kCount], twos[kCount], moments[kCount];

    KERNEL Expectation get(int i) const { return {mantissas[i], twos[i], moments[i]}; }
    KERNEL void set(int i, const Expectation& x) { mantissas[i] = x.mantissa, twos[i] = x.twos, moments[i] = x.moment; }
  };

  static KERNEL Expectation zero() { return {1, -infinity(), 0}; }
  static KERNEL Expectation one() { return {1, 0, 0}; }

  // A step whose chance is yet to be found from its score, by `settled`.
  static KERNEL Expectation pending(double score, double cost) { return {1, score, cost}; }
  KERNEL Expectation settled() const {
    const Plain chance = Plain::from_log(twos);
    return {chance.mantissa, chance.twos, chance.mantissa * moment};
  }

  KERNEL bool spoiled() const { return mantissa != mantissa; }
  KERNEL double to_log() const { return Plain{mantissa, twos}.to_log(); }
  KERNEL double mean() const { return moment / mantissa; }
  KERNEL Expectation get(int) const { return copied(); }
  KERNEL void set(int, const Expectation& other) { assign(other); }
  KERNEL Expectation copied() const { return {mantissa, twos, moment}; }
  KERNEL void assign(const Expectation& other) { mantissa = other.mantissa, twos = other.twos, moment = other.moment; }

  KERNEL Moments plain() const {
    const double scale = Plain{1, twos}.plain(), covariance = moment * scale;
    return {mantissa * scale, twos > -Plain::kNegligible ? covariance : 0};
  }
  KERNEL void add_to(Moments& share) const {
    if (!(twos > -Plain::kNegligible)) return;
    const Moments found = plain();
    atomic_add(share.posterior, found.posterior), atomic_add(share.covariance, found.covariance);
  }

  KERNEL Expectation normalized() const {
    const Plain chance = Plain{mantissa, twos}.normalized();
    const uint64 shift = bit_cast<uint64>(chance.mantissa) - bit_cast<uint64>(mantissa);
    return {chance.mantissa, chance.twos, moment * bit_cast<double>(bit_cast<uint64>(1.0) + shift)};
  }
  KERNEL Expectation inverse() const {
    const Plain chance = Plain{mantissa, twos}.inverse();
    return {chance.mantissa, chance.twos, -mean() * chance.mantissa};
  }

  KERNEL Expectation operator*(const Expectation& other) const {
    return {mantissa * other.mantissa, twos + other.twos, mantissa * other.moment + moment * other.mantissa};
  }
  KERNEL Expectation operator+(const Expectation& other) const {
    const double top = larger(twos, other.twos);
    const Expectation first = under(top), second = other.under(top);
    return {first.mantissa + second.mantissa, top, first.moment + second.moment};
  }
  template <int kCount>
  KERNEL Expectation plus(const Expectation (&others)[kCount]) const {
    Expectation sum = *this;
    WHOLLY_UNROLLED for (const Expectation& other : others) sum = sum + other;
    return sum;
  }
  template <class Crew>
  KERNEL Expectation summed(Crew& crew) const {
    const Expectation own = under(crew.reduce(twos, Max()));
    return {crew.reduce(own.mantissa, Plus()), own.twos, crew.reduce(own.moment, Plus())};
  }

 private:
  KERNEL Expectation under(double top) const {
    const double scale = Plain{1, twos}.under(top), scaled = moment * scale;
    return {mantissa * scale, top, top - twos < Plain::kNegligible ? scaled : 0};
  }
};

}  // namespace fsa

// softplus(x - shift) - 0.08 x - offset, and its derivative, which is sigmoid(x - shift) - 0.08.
#pragma once

#include "losses/formats.h"

namespace fsa {

constexpr double kSwooshLeak = 0.08;

// For the backward pass the sigmoid is kept in 16 bits, in even steps from 0 to 1. The lowest code means NaN.
constexpr float kSigmoidSteps = 65534;
constexpr int kZeroSigmoid = -32767;

// Calls `visit(i)` for this team's share of [0, count), as a loop that vectorises.
template <class Visit>
KERNEL void each_item_simd(Team& team, int64 count, Visit visit) {
  const int64 first = share_begin(team, team.index, count);
  EACH_SIMD(i, share_begin(team, team.index + 1, count) - first) visit(first + i);
}

template <class Bits, class Real, class Format>
struct Swoosh {
  Span<const Bits> inputs;
  Real shift;
  Real offset;
  Span<Real> outputs;
  Span<Real> slopes;  // At most one of these two is wanted, and the other is empty.
  Span<int16> codes;

  // Writes output i, and returns its sigmoid.
  KERNEL Real activate(int64 i) const {
    const Real x = Format::load(inputs[i]), z = x - shift;
    const Real small = simd_exp(z > 0 ? -z : z);
    // Each side has one term in x, so that an infinite input gives inf rather than inf - inf.
    const Real linear = z > 0 ? Real(1 - kSwooshLeak) * x - shift : Real(-kSwooshLeak) * x;
    outputs[i] = linear + simd_log(1 + small) - offset;
    return (z > 0 ? 1 : small) / (1 + small);
  }

  KERNEL void operator()(Team& team) const {
    if (slopes.size()) {
      each_item_simd(team, inputs.size(), [&](int64 i) { slopes[i] = activate(i) - Real(kSwooshLeak); });
    } else if (codes.size()) {
      each_item_simd(team, inputs.size(), [&](int64 i) {
        const Real sigmoid = activate(i);
        codes[i] = int16(int(sigmoid == sigmoid ? sigmoid * kSigmoidSteps + Real(0.5) : -1) + kZeroSigmoid);
      });
    } else {
      each_item_simd(team, inputs.size(), [&](int64 i) { activate(i); });
    }
  }
};
REGISTER_FORMATS(Swoosh);

template <class Bits, class Real, class Format>
struct SwooshGradient {
  Span<const int16> codes;
  Span<const Real> outputs_grad;
  Span<Bits> inputs_grad;

  KERNEL void operator()(Team& team) const {
    each_item_simd(team, codes.size(), [&](int64 i) {
      const int steps = codes[i] - kZeroSigmoid;
      const Real slope = steps < 0 ? bit_cast<float>(0x7fc00000) : steps * (1 / kSigmoidSteps) - Real(kSwooshLeak);
      inputs_grad[i] = Format::store(outputs_grad[i] * slope);
    });
  }
};
REGISTER_SIMD(SwooshGradient<float, float, NativeFormat>);
REGISTER_SIMD(SwooshGradient<int16, float, Float16Format>);
REGISTER_SIMD(SwooshGradient<int16, float, BFloat16Format>);

}  // namespace fsa

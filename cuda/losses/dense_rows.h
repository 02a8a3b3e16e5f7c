// Work on the rows of a dense matrix, such as the classes of each frame.
#pragma once

#include "team/share.h"
#include "team/simd.h"

namespace fsa {

// Calls `visit(crew, row)` for this team's share of `count` rows, each of `width` items.
template <class Visit>
KERNEL void each_dense_row(Team& team, int64 count, int width, Visit visit) {
  const int64 first = share_begin(team, team.index, count);
  each_range(team, share_begin(team, team.index + 1, count) - first, [&](int64) { return Range{0, width}; },
             [&](auto& crew, int64 i, Range) { visit(crew, first + i); });
}

// `op` over `value(i)`, i < count, returned to the whole crew. `value` may be called twice for one i.
template <class Real, class Crew, class Op, class Value>
KERNEL Real fold_row(Crew& crew, int count, Real identity, Op op, Value value) {
  constexpr int kLanes = 16;
  if (Crew::size > 1 || count < kLanes) {
    Real result = identity;
    EACH_IN(crew, i, 0, count) result = op(result, value(int(i)));
    return crew.reduce(result, op);
  }
  // A lone worker keeps a result for each vector lane. The last block overlaps the one before it.
  Real lanes[kLanes];
  const int last = count - kLanes, overlap = (kLanes - count % kLanes) % kLanes;
  SIMD_LOOP for (int lane = 0; lane < kLanes; ++lane) {
    const Real found = value(last + lane);
    lanes[lane] = lane < overlap ? identity : found;
  }
  for (int base = 0; base < last; base += kLanes) {
    SIMD_LOOP for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = op(lanes[lane], value(base + lane));
  }
  for (int lane = 0; lane < 4; ++lane)
    lanes[lane] = op(op(lanes[lane], lanes[lane + 4]), op(lanes[lane + 8], lanes[lane + 12]));
  return op(op(lanes[0], lanes[1]), op(lanes[2], lanes[3]));
}

// A row's logsumexp, in two parts so that large logits lose no precision. `log_sum` is NaN if the row
// holds NaN or +inf. A row of nothing but -inf has two zeros, which leave its log-probabilities at -inf.
template <class Real>
struct Normalizer {
  Real top;
  Real log_sum;

  KERNEL Real log_prob(Real logit) const { return logit - top - log_sum; }
};

template <class Real, class Crew, class Value>
KERNEL Normalizer<Real> normalizer_of(Crew& crew, int count, Value value) {
  Real top = fold_row(crew, count, Real(-infinity()), [](Real a, Real b) { return larger(a, b); }, value);
  top = top == -infinity() ? 0 : top;
  const Real sum = fold_row(crew, count, Real(0), Plus(), [&](int i) { return simd_exp(value(i) - top); });
  return {top, sum == 0 ? 0 : simd_log(sum)};
}

}  // namespace fsa

// Arc scores where the logits of node (s, t) are lm[s] + am[t], which are never formed. The softmax's sums are
// a matrix product of exponentials, left to torch. Where the two sides favour different classes so sharply
// that a sum underflows, that node is done here in logs instead, forward and backward.
#pragma once

#include "losses/dense_rows.h"

namespace fsa {

// Below this log of a sum, the terms that underflowed may matter, and dividing by it may overflow.
template <class Real>
constexpr Real kLeastLogSum = sizeof(Real) == 4 ? -45 : -450;

// exp(value - the largest of its row). A row with NaN or +inf gets a top of NaN, and zeros, which
// keep it from spreading through the matrix products.
template <class Real>
struct ShiftedExp {
  Span<const Real> values;  // [row][class]
  int classes;
  Span<Real> tops;  // [row]
  Span<Real> exps;  // [row][class]

  KERNEL void operator()(Team& whole_team) const {
    each_dense_row(whole_team, tops.size(), classes, [&](auto& team, int64 row) {
      const auto in = values.row(row, classes);
      const auto out = exps.row(row, classes);
      Real top = fold_row(team, classes, Real(-infinity()), Max(), [&](int c) { return in[c]; });
      const bool is_sound = top < infinity();
      top = top == -infinity() ? 0 : is_sound ? top : top - top;
      if (team.rank == 0) tops[row] = top;
      if (is_sound) {
        EACH_SIMD(c, classes) out[c] = simd_exp(in[c] - top);
      } else {
        EACH_SIMD(c, classes) out[c] = 0;
      }
    });
  }
};
REGISTER_SIMD(ShiftedExp<float>);
REGISTER_SIMD(ShiftedExp<double>);

struct AdditiveSizes {
  int64 symbols;
  int64 frames;
  int64 emit_frames;  // px has a column more than py if symbols take no frame.
  int classes;
  int blank_class;
};

// The logits of one node, less the top of each side.
template <class Real>
struct AdditiveLogits {
  Span<const Real> one, other;
  Real one_top, other_top;

  KERNEL Real operator()(int c) const { return (one[c] - one_top) + (other[c] - other_top); }
};

template <class Real>
struct AdditiveScores {
  AdditiveSizes sizes;
  Span<const int> symbols;  // [utterance][symbol]
  Span<const Real> lm;  // [utterance][symbol + 1][class]
  Span<const Real> am;  // [utterance][frame][class]
  Span<const Real> lm_tops;
  Span<const Real> am_tops;
  Span<Real> log_sums;  // Shaped as py. On entry, the product of the two sides' ShiftedExp.
  Span<Real> px;
  Span<Real> py;

  KERNEL void operator()(Team& whole_team) const {
    each_dense_row(whole_team, lm_tops.size(), int(sizes.frames), [&](auto& team, int64 row) {
      const int64 utterance = row / (sizes.symbols + 1), s = row % (sizes.symbols + 1);
      const int64 emit_row = utterance * sizes.symbols + s;
      const bool emits = s < sizes.symbols;
      const int symbol = emits ? symbols[emit_row] : 0;
      const auto sums = log_sums.row(row, sizes.frames);
      EACH_SIMD(t, sizes.frames) sums[t] = simd_log(sums[t]);
      EACH(t, sizes.frames) {  // A worker has the same frames as above.
        const int64 frame = utterance * sizes.frames + t;
        const AdditiveLogits<Real> logit{lm.row(row, sizes.classes), am.row(frame, sizes.classes), lm_tops[row],
                                         am_tops[frame]};
        if (sums[t] < kLeastLogSum<Real>) sums[t] = exact_log_sum(logit);
        py[row * sizes.frames + t] = logit(sizes.blank_class) - sums[t];
        if (emits) px[emit_row * sizes.emit_frames + t] = logit(symbol) - sums[t];
      }
      if (emits) EACH_IN(team, t, sizes.frames, sizes.emit_frames) px[emit_row * sizes.emit_frames + t] = -infinity();
    });
  }

  KERNEL Real exact_log_sum(const AdditiveLogits<Real>& logit) const {
    if (const Real both = logit.one_top + logit.other_top; both != both) return both;
    Solo solo;
    const auto normalizer = normalizer_of<Real>(solo, sizes.classes, logit);
    return normalizer.top + normalizer.log_sum;
  }
};
REGISTER_SIMD(AdditiveScores<float>);
REGISTER_SIMD(AdditiveScores<double>);

// The gradient of the matrix product: 0 for a node that was done in logs, or that has no gradient.
template <class Real>
struct AdditiveWeights {
  AdditiveSizes sizes;
  Span<const Real> log_sums;
  Span<const Real> px_grad;
  Span<const Real> py_grad;
  Span<Real> weights;  // Shaped as py.

  KERNEL void operator()(Team& whole_team) const {
    each_dense_row(whole_team, weights.size() / sizes.frames, int(sizes.frames), [&](auto& team, int64 row) {
      const int64 utterance = row / (sizes.symbols + 1);
      const bool emits = row % (sizes.symbols + 1) < sizes.symbols;
      const auto sums = log_sums.row(row, sizes.frames), of_blank = py_grad.row(row, sizes.frames);
      const auto of_emit = emits ? px_grad.row(row - utterance, sizes.emit_frames) : of_blank;
      const auto out = weights.row(row, sizes.frames);
      const Real emit_counts = emits;
      EACH_SIMD(t, sizes.frames) {
        const Real grad = of_blank[t] + emit_counts * of_emit[t], weight = -grad * simd_exp(-sums[t]);
        out[t] = (grad == 0) | (sums[t] < kLeastLogSum<Real>) ? 0 : weight;
      }
    });
  }
};
REGISTER_SIMD(AdditiveWeights<float>);
REGISTER_SIMD(AdditiveWeights<double>);

// Finishes the gradient of one side, `own`, which is am or lm. Each of its rows meets every row of the other.
template <class Real>
struct AdditiveGradient {
  AdditiveSizes sizes;
  int own_is_am;
  Span<const int> symbols;
  Span<const Real> own;
  Span<const Real> other;
  Span<const Real> own_tops;
  Span<const Real> other_tops;
  Span<const Real> own_exps;
  Span<const Real> log_sums;
  Span<const Real> px_grad;
  Span<const Real> py_grad;
  Span<Real> own_grad;  // On entry, the product of AdditiveWeights and the other side's ShiftedExp.

  struct Node {
    Real of_emit, of_blank, log_sum;
    int symbol;
    KERNEL bool needs_logs() const { return log_sum < kLeastLogSum<Real> && of_emit + of_blank != 0; }
  };

  KERNEL Node node_at(int64 utterance, int64 s, int64 t) const {
    const int64 emit_row = utterance * sizes.symbols + s, at = (emit_row + utterance) * sizes.frames + t;
    if (s == sizes.symbols) return {0, py_grad[at], log_sums[at], sizes.blank_class};
    return {px_grad[emit_row * sizes.emit_frames + t], py_grad[at], log_sums[at], symbols[emit_row]};
  }

  KERNEL void operator()(Team& whole_team) const {
    const int64 own_rows = own_is_am ? sizes.frames : sizes.symbols + 1;
    const int64 other_rows = own_is_am ? sizes.symbols + 1 : sizes.frames;
    each_dense_row(whole_team, own_tops.size(), sizes.classes, [&](auto& team, int64 row) {
      const int64 utterance = row / own_rows, i = row % own_rows;
      const auto meeting = [&](int64 j) { return own_is_am ? node_at(utterance, j, i) : node_at(utterance, i, j); };
      const auto exps = own_exps.row(row, sizes.classes);
      const auto out = own_grad.row(row, sizes.classes);
      EACH_SIMD(c, sizes.classes) out[c] *= exps[c];
      team.sync();  // Any worker may add to any class.
      double of_blanks = 0;
      int any_in_logs = 0;
      EACH(j, other_rows) {
        const Node node = meeting(j);
        if (node.of_emit != 0) atomic_add(out[node.symbol], node.of_emit);
        of_blanks += node.of_blank;
        any_in_logs |= node.needs_logs();
      }
      of_blanks = team.reduce(of_blanks, Plus());
      if (team.rank == 0) out[sizes.blank_class] += Real(of_blanks);
      if (!team.reduce(any_in_logs, BitOr())) return;
      for (int64 j = 0; j < other_rows; ++j) {
        const Node node = meeting(j);
        if (!node.needs_logs()) continue;
        const int64 other_row = utterance * other_rows + j;
        const AdditiveLogits<Real> logit{own.row(row, sizes.classes), other.row(other_row, sizes.classes),
                                         own_tops[row], other_tops[other_row]};
        EACH_SIMD(c, sizes.classes) out[c] -= (node.of_emit + node.of_blank) * simd_exp(logit(c) - node.log_sum);
      }
    });
  }
};
REGISTER_SIMD(AdditiveGradient<float>);
REGISTER_SIMD(AdditiveGradient<double>);

}  // namespace fsa

// From a joiner's logits to the scores of each node's two arcs, and back, with no array of log-probabilities.
#pragma once

#include "losses/dense_rows.h"
#include "losses/formats.h"
#include "losses/transducer_nodes.h"
#include "team/warp.h"

namespace fsa {

// What the rows of logits, [utterance][frame][slot][class], stand for.
struct JointRows {
  BandLayout band;
  Span<const Boundary> boundaries;
  Span<const int> symbols;  // [utterance][symbol]
  int64 num_symbols;
  int classes;
  int blank_class;
  int hat;  // If 1, class 0 is blank and has a sigmoid to itself; the softmax covers the other classes.

  static constexpr int kPadding = -2, kNoSymbol = -1;

  KERNEL int64 count() const { return band.starts.size() * band.width; }

  // Calls `visit(crew, row)` for this team's share. A row has a warp, unless it is too short for one or fills a team.
  // With a third kind of crew, doubles would spill registers.
  template <class Real, class Visit>
  KERNEL void each(Team& team, Visit visit) const {
    if constexpr (Warp::size > 1 && sizeof(Real) == 4) {
      if (classes >= Warp::size && classes <= 4 * Team::size) {
        const Warp warp(team);
        const int64 begin = share_begin(team, team.index, count()), end = share_begin(team, team.index + 1, count());
        for (int64 row = begin + warp.index; row < end; row += Warp::count) visit(warp, row);
        return;
      }
    }
    each_dense_row(team, count(), classes, visit);
  }

  KERNEL int symbol_of(int64 row) const {
    const int64 frame = row / band.width, utterance = frame / band.frames;
    const int64 t = frame % band.frames, s = band.starts[frame] + row % band.width;
    const Boundary box = boundaries[utterance];
    if (t < box.t_begin || t >= box.t_end || s < box.s_begin || s > box.s_end) return kPadding;
    return s == box.s_end ? kNoSymbol : symbols[utterance * num_symbols + s];
  }
};

template <class Real>
KERNEL Real log_sigmoid(Real x) { return smaller(x, Real(0)) - log1p(simd_exp(-fabs(x))); }

template <class Bits, class Real, class Format>
struct JointScores {
  JointRows rows;
  Span<const Bits> logits;
  Span<Real> normalizers;  // [row][2], unwritten in padding
  Span<Real> emit;  // [row]
  Span<Real> blank;  // [row]

  KERNEL void operator()(Team& team) const {
    rows.each<Real>(team, [&](auto& crew, int64 row) {
      const int symbol = rows.symbol_of(row);
      if (symbol == JointRows::kPadding) {
        if (crew.rank == 0) emit[row] = blank[row] = -infinity();
        return;
      }
      const auto all = logits.row(row, rows.classes), soft = all.slice(rows.hat, rows.classes);
      const auto normalizer = normalizer_of<Real>(crew, int(soft.size()), [&](int c) { return Format::load(soft[c]); });
      if (crew.rank != 0) return;
      normalizers[2 * row] = normalizer.top, normalizers[2 * row + 1] = normalizer.log_sum;
      const Real blank_logit = Format::load(all[rows.blank_class]);
      blank[row] = rows.hat ? log_sigmoid(blank_logit) : normalizer.log_prob(blank_logit);
      if (symbol == JointRows::kNoSymbol) emit[row] = -infinity();
      else if (symbol == rows.blank_class) emit[row] = blank[row];
      else emit[row] = normalizer.log_prob(Format::load(all[symbol])) + (rows.hat ? log_sigmoid(-blank_logit) : 0);
    });
  }
};
REGISTER_FORMATS(JointScores);

// A row whose arcs have no gradient gets zeros without being read, whatever it holds.
template <class Bits, class Real, class Format>
struct JointGradient {
  JointRows rows;
  Span<const Bits> logits;
  Span<const Real> normalizers;
  Span<const Real> emit_grad;
  Span<const Real> blank_grad;
  Span<Bits> logits_grad;

  KERNEL void operator()(Team& whole_team) const {
    rows.each<Real>(whole_team, [&](auto& team, int64 row) {
      const auto all = logits.row(row, rows.classes);
      const auto out = logits_grad.row(row, rows.classes);
      const int symbol = rows.symbol_of(row);
      Real of_emit = symbol < 0 ? 0 : emit_grad[row], of_blank = symbol == JointRows::kPadding ? 0 : blank_grad[row];
      if (symbol == rows.blank_class) of_blank += of_emit, of_emit = 0;
      if (of_emit == 0 && of_blank == 0) {
        EACH_SIMD(c, rows.classes) out[c] = 0;
        return;
      }
      const Normalizer<Real> normalizer{normalizers[2 * row], normalizers[2 * row + 1]};
      const Real of_softmax = rows.hat ? of_emit : of_emit + of_blank;
      const Real blank_logit = Format::load(all[rows.blank_class]);
      const Real at_blank = rows.hat ? of_blank / (1 + simd_exp(blank_logit)) - of_emit / (1 + simd_exp(-blank_logit))
                                     : of_blank - of_softmax * simd_exp(normalizer.log_prob(blank_logit));
      const int blank_class = rows.blank_class;
      const auto write = [&](int c, Bits logit) {
        const Real prob = simd_exp(normalizer.log_prob(Format::load(logit)));
        out[c] = Format::store(c == blank_class ? at_blank : (c == symbol ? of_emit : 0) - of_softmax * prob);
      };
      if constexpr (Team::size > 1) {
        each_fetched(team, {0, rows.classes}, [&](int c) { return all[c]; }, write);
      } else {
        EACH_SIMD(c, rows.classes) write(c, all[c]);
      }
    });
  }
};
REGISTER_FORMATS(JointGradient);

}  // namespace fsa

// Totals and posteriors for a full graph, where a step is a matrix product for many utterances at once.
//
// States' scores are kept as logs in double precision. The backward pass hands each state's posterior to its sources,
// in the proportions in which they made up its sum.
#pragma once

#include "losses/dense_rows.h"
#include "losses/full_matrices.h"

namespace fsa {

// Team i takes the utterances of ranks i, i + teams and so on, each in a *slot*. Those that have step t come first.
template <class Real>
struct FullTotals {
  DenseBatch batch;
  DenseScores scores;
  int width;
  Span<Real> matrices;
  int with_backward;
  Span<double> logs;  // [step][state] the forward scores before the step
  Span<Real> scaled;  // [step][state] their exponentials, relative to the best
  Span<Real> shares;  // [step][state] the sum into it; later its posterior over that, or if faint, minus its posterior
  Span<double> wide_scratch;  // [utterance][width + max_columns + 1]
  Span<Real> scratch;  // [utterance][2 * width + max_columns]
  Span<double> totals;  // [utterance]
  SomeFloats cells;

  struct Slot {
    int utterance;
    Segment segment;
    Span<double> latest, emissions, top;  // [state] its scores, [column], and the best of `latest`
    Span<Real> posteriors, plain_shares, column_shares;  // [state], [state] and [column]
  };

  KERNEL Slot open(const Team& team, int slot) const {
    const int utterance = batch.ranked(team.index + slot * team.count), columns = batch.max_columns;
    Span<double> wide = wide_scratch.row(utterance, width + columns + 1);
    Span<Real> narrow = scratch.row(utterance, 2 * width + columns);
    return {utterance, batch.segment(utterance), cut_off(wide, width), cut_off(wide, columns), wide,
            cut_off(narrow, width), cut_off(narrow, width), narrow};
  }
  KERNEL int num_with_step(const Team& team, int t) const {
    const int slots = (batch.count - team.index + team.count - 1) / team.count;
    return first_where(0, slots, [&](int slot) { return open(team, slot).segment.duration < t; });
  }
  template <class T>
  KERNEL Span<T> at(Span<T> all, const Slot& slot, int t) const { return all.row(slot.segment.first_step + t, width); }
  KERNEL bool is_huge(const Slot& slot) const { return is_beyond(totals[slot.utterance], kMaxDoubleTotal); }
  KERNEL int column_of(const Layout& graph, int state) const {
    return smaller(graph.node_columns[state], graph.num_columns - 1);
  }

  KERNEL void operator()(Team& team) const {
    const FullMatrices<Real> matrix(matrices, width);
    Layout given = batch.graph_of(0);
    given.num_columns = smaller(given.num_columns, batch.max_columns);
    const Layout& graph = parked(team, given);
    const int slots = num_with_step(team, 0), num_steps = open(team, 0).segment.duration + 1;
    EACH(i, slots) {
      const Slot slot = open(team, int(i));
      totals[slot.utterance] = slot.segment.is_valid ? matrix.offsets[width] : not_a_number();
    }
    for (bool soften = false;; soften = true) {
      forward(team, matrix, graph, num_steps, soften);
      int any_huge = 0;
      for (int i = 0; i < slots; ++i) any_huge |= is_huge(open(team, i));
      if (soften || !any_huge || !with_backward) break;
    }
    if (with_backward) backward(team, matrix, graph, num_steps);
  }

  KERNEL void forward(Team& team, const FullMatrices<Real>& matrix, const Layout& graph, int num_steps,
                      bool soften) const {
    for (int t = 0; t < num_steps; ++t) {
      interruption_point();
      const int count = num_with_step(team, t);
      for (int i = 0; i < count; ++i) scale(team, graph, open(team, i), t, soften);
      multiply(team, matrix.forward, count, [&](const Slot& slot) { return at(scaled, slot, t); },
               [&](const Slot& slot) { return at(shares, slot, t); });
      for (int i = 0; i < count; ++i) advance(team, matrix, graph, open(team, i), t, soften);
    }
  }

  // Fills the step's `logs` and `scaled`, and the slot's `emissions` and `top`. Ends with a barrier.
  KERNEL void scale(Team& team, const Layout& graph, const Slot& slot, int t, bool may_soften) const {
    if (t == 0) EACH(state, width) slot.latest[state] = state == 0 ? 0 : -infinity();
    const bool soften = may_soften && is_huge(slot);
    int spoiled = 0;
    scores.each_column(team, batch, graph, slot.segment, t, [&](int64 column, double score, int) {
      spoiled |= !(score < infinity());
      slot.emissions[column] = score < infinity() ? softened(as_score<Real>(score), soften) : -infinity();
    });
    const auto best = [](double a, double b) { return larger(a, b); };
    const double top = fold_row(team, width, double(-infinity()), best, [&](int state) { return slot.latest[state]; });
    const Span<double> before = at(logs, slot, t);
    const Span<Real> out = at(scaled, slot, t);
    EACH_SIMD(state, width)
      before[state] = slot.latest[state], out[state] = flushed_exp<Real>(slot.latest[state] - top);
    spoiled = team.reduce(spoiled, BitOr());
    if (team.rank == 0) slot.top[0] = top;
    if (team.rank == 0 && spoiled) totals[slot.utterance] = not_a_number();
    team.sync();
  }

  // From the step's sums to the slot's `latest`. Ends with a barrier.
  KERNEL void advance(Team& team, const FullMatrices<Real>& matrix, const Layout& graph, const Slot& slot, int t,
                      bool may_soften) const {
    const bool soften = may_soften && is_huge(slot);
    const Span<Real> sums = at(shares, slot, t);
    const double top = slot.top[0];
    const auto emission = [&](int state) { return slot.emissions[column_of(graph, state)]; };
    EACH_SIMD(state, graph.num_states)
      slot.latest[state] = top + softened(matrix.offsets[state], soften) + simd_log(sums[state]);
    EACH(state, graph.num_states) {
      if (sums[state] < Reach<Real>::kFaint && top + matrix.offsets[state] + emission(int(state)) > -infinity()) {
        const auto sum = matrix.exact_sum(at(logs, slot, t), int(state), soften);
        slot.latest[state] = sum.top + simd_log(sum.scaled);
      }
      slot.latest[state] += emission(int(state));
    }
    team.sync();
    if (t != slot.segment.duration || may_soften) return;
    if (team.rank == 0) totals[slot.utterance] += slot.latest[graph.num_states - 1];
    team.sync();
  }

  KERNEL void backward(Team& team, const FullMatrices<Real>& matrix, const Layout& graph, int num_steps) const {
    for (int t = num_steps - 1; t >= 0; --t) {
      interruption_point();
      const int count = num_with_step(team, t);
      for (int i = 0; i < count; ++i) take_shares(team, graph, open(team, i), t);
      if (t == 0) return;
      multiply(team, matrix.backward, count, [](const Slot& slot) { return slot.plain_shares; },
               [](const Slot& slot) { return slot.posteriors; });
      for (int i = 0; i < count; ++i) hand_back(team, matrix, open(team, i), t);
    }
  }

  // From the posteriors of the states after step t, to its cells and shares. Ends with a barrier.
  KERNEL void take_shares(Team& team, const Layout& graph, const Slot& slot, int t) const {
    if (t == slot.segment.duration)
      EACH(state, width) slot.posteriors[state] = state == graph.num_states - 1 && totals[slot.utterance] > -infinity();
    const Span<Real> sums = at(shares, slot, t);
    EACH_SIMD(state, width) {
      const Real posterior = slot.posteriors[state] > Reach<Real>::kNegligible ? slot.posteriors[state] : 0;
      const Real share = posterior / sums[state];
      const bool is_faint = sums[state] < Reach<Real>::kFaint;
      slot.plain_shares[state] = is_faint ? 0 : share, sums[state] = is_faint ? -posterior : share;
    }
    if (cells.size() && t < slot.segment.duration) {
      EACH(column, graph.num_columns) slot.column_shares[column] = 0;
      team.sync();
      EACH(state, graph.num_states)
        atomic_add(slot.column_shares[column_of(graph, int(state))], slot.posteriors[state]);
      team.sync();
      cells.fill(team, batch.first_cell(slot.segment, t), graph.num_columns,
                 [&](int64 i) { return slot.column_shares[i]; });
    }
    team.sync();
  }

  // Completes the posteriors of the states before step t. Ends with a barrier.
  KERNEL void hand_back(Team& team, const FullMatrices<Real>& matrix, const Slot& slot, int t) const {
    const Span<Real> factors = at(scaled, slot, t), own = at(shares, slot, t);
    EACH_SIMD(state, width) slot.posteriors[state] *= factors[state];
    team.sync();
    EACH(dest, width) {
      if (own[dest] < 0)
        matrix.share_exactly(at(logs, slot, t), int(dest), is_huge(slot), -own[dest],
                             [&](int source, Real part) { atomic_add(slot.posteriors[source], part); });
    }
    team.sync();
  }

  // `out(slot)` = `in(slot)` times the matrix, for the first `count` slots. Ends with a barrier.
  template <class In, class Out>
  KERNEL void multiply(Team& team, Span<Real> matrix, int count, In in, Out out) const {
    EACH(piece, width / kAcross) {
      int first = 0;
      const auto take = [&](auto rows) {
        for (; first + rows.kCount <= count; first += rows.kCount)
          tile<rows.kCount>(team, matrix, int(piece), first, in, out);
      };
      if constexpr (Team::size == 1) take(Rows<6>()), take(Rows<4>()), take(Rows<2>());
      take(Rows<1>());
    }
    team.sync();
  }

 private:
  // The columns that a worker takes at once. On the host, six rows of them fill AVX2's registers.
  static constexpr int kAcross = Team::size > 1 ? 1 : kPanel * sizeof(float) / sizeof(Real);

  template <int kRows>
  struct Rows {
    static constexpr int kCount = kRows;
  };

  // Each sum is taken in one order, whatever rows share its tile.
  template <int kRows, class In, class Out>
  KERNEL void tile(const Team& team, Span<Real> matrix, int piece, int first, In in, Out out) const {
    Span<Real> rows[kRows];
    Real sums[kRows][kAcross] = {};
    for (int row = 0; row < kRows; ++row) rows[row] = in(open(team, first + row));
    const int64 start = in_panels(0, piece * kAcross, width);
    for (int64 k = 0; k < width; ++k) {
      WHOLLY_UNROLLED
      for (int row = 0; row < kRows; ++row) {
        const Real factor = rows[row][k];
        SIMD_LOOP for (int i = 0; i < kAcross; ++i)
          sums[row][i] = fused(factor, matrix[start + k * kPanel + i], sums[row][i]);
      }
    }
    WHOLLY_UNROLLED
    for (int row = 0; row < kRows; ++row) {
      const Span<Real> results = out(open(team, first + row));
      SIMD_LOOP for (int i = 0; i < kAcross; ++i) results[piece * kAcross + i] = sums[row][i];
    }
  }
};
REGISTER_SIMD(FullTotals<float>);
REGISTER_SIMD(FullTotals<double>);

// The gradient of the arcs is `WeighShares`, a matrix product with `scaled`, `CountPairs`, and then `CountFullArcs`.

// A team to an utterance: its shares that are not faint, times its factor.
template <class Real>
struct WeighShares {
  DenseBatch batch;
  Factors factors;
  int width;
  Span<const Real> shares;
  Span<Real> out;

  KERNEL void operator()(Team& team) const {
    const Segment segment = batch.segment(team.index);
    const Real factor = Real(factors[team.index]);
    EACH_IN(team, i, segment.first_step * width, (segment.first_step + segment.duration + 1) * width)
      out[i] = factor * larger(shares[i], Real(0));
  }
};
REGISTER(WeighShares<float>);
REGISTER(WeighShares<double>);

// How often each pair of states is taken. A worker owns some destinations.
template <class Real>
struct CountPairs {
  DenseBatch batch;
  Factors factors;
  int width;
  Span<Real> matrices;
  Span<double> logs;
  Span<const Real> shares;
  Span<Real> counts;  // [destination][source] on entry, the product

  KERNEL void operator()(Team& team) const {
    const FullMatrices<Real> matrix(matrices, width);
    EACH_ITEM(dest, width) {
      for (int first = 0; first < width; first += kPanel) {
        const int64 at = in_panels(dest, first, width);
        SIMD_LOOP for (int i = 0; i < kPanel; ++i) counts[dest * width + first + i] *= matrix.backward[at + i];
      }
    }
    for (int utterance = 0; utterance < batch.count; ++utterance) {
      const Segment segment = batch.segment(utterance);
      const Real factor = Real(factors[utterance]);
      const bool soften = is_beyond(factors.totals[utterance], kMaxDoubleTotal);
      for (int64 step = segment.first_step; factor != 0 && step <= segment.first_step + segment.duration; ++step) {
        EACH_ITEM(dest, width) {
          if (shares[step * width + dest] < 0)
            matrix.share_exactly(logs.row(step, width), int(dest), soften, -factor * shares[step * width + dest],
                                 [&](int source, Real part) { counts[dest * width + source] += part; });
        }
      }
    }
  }
};
REGISTER_SIMD(CountPairs<float>);
REGISTER(CountPairs<double>);

// Parallel arcs share their pair's count.
template <class Real>
struct CountFullArcs {
  DenseBatch batch;
  Span<const int> dests;  // [arc]
  Span<const Real> scores;  // [arc]
  int width;
  Span<Real> matrices;
  Span<const Real> counts;
  Span<Real> out;  // [arc]

  KERNEL void operator()(Team& team) const {
    const FullMatrices<Real> matrix(matrices, width);
    const Layout graph = batch.graph_of(0);
    EACH_ITEM(arc, out.size()) {
      const int64 source = graph.arc_sources[arc], dest = dests[arc];
      const Real all = matrix.logs[in_panels(dest, source, width)], count = counts[dest * width + source];
      out[arc] = scores[arc] >= all ? count : count * flushed_exp<Real>(double(scores[arc]) - all);
    }
  }
};
REGISTER(CountFullArcs<float>);
REGISTER(CountFullArcs<double>);

}  // namespace fsa

// A *full* graph as matrices. It has an arc between many of its pairs of states, and one label into each state.
//
// A product takes the exponentials of states' scores relative to the best state, and those of arcs relative to the
// best into their destination. A sum that comes out faint may have lost terms to underflow, so it is found again from
// the logs.
#pragma once

#include "losses/dense_batch.h"

namespace fsa {

constexpr int kPanel = 16;

// A factor under exp(kFlush) counts as 0, so that no product is subnormal. A sum of kFaint or more does not show that.
template <class Real> struct Reach;
template <> struct Reach<float> { static constexpr float kFlush = -43, kFaint = 0x1p-28f, kNegligible = 0x1p-40f; };
template <> struct Reach<double> { static constexpr double kFlush = -340, kFaint = 0x1p-400, kNegligible = 0x1p-200; };

template <class Real>
KERNEL Real flushed_exp(double x) {
  const Real narrow = Real(x), found = simd_exp(narrow);
  return narrow > Reach<Real>::kFlush ? found : 0;
}

// A square matrix, whose `width` is a multiple of kPanel, lies as [panel of columns][row][column].
KERNEL int64 in_panels(int64 row, int64 column, int64 width) {
  return (column / kPanel * width + row) * kPanel + column % kPanel;
}

template <class Real>
struct FullMatrices {
  int width;
  Span<Real> forward;  // [source][destination] the scaled chances
  Span<Real> backward;  // [destination][source] the same
  Span<Real> logs;  // [destination][source] the scores, with parallel arcs summed
  Span<Real> offsets;  // [destination] its best score; and after them, NaN if the graph is spoiled

  KERNEL FullMatrices(Span<Real> all, int width) : width(width) {
    const int64 size = int64(width) * width;
    forward = cut_off(all, size), backward = cut_off(all, size), logs = cut_off(all, size), offsets = all;
  }

  // The log-sum into `dest` from states with the scores `before`, in two parts.
  struct Sum {
    double top;
    Real scaled;
  };
  KERNEL Sum exact_sum(Span<double> before, int dest, bool soften) const {
    double tops[kPanel], top = -infinity();
    Real sums[kPanel], sum = 0;
    for (int i = 0; i < kPanel; ++i) tops[i] = -infinity(), sums[i] = 0;
    each_term(before, dest, soften, [&](int, int i, double term) { tops[i] = larger(tops[i], term); });
    for (int i = 0; i < kPanel; ++i) top = larger(top, tops[i]);
    if (top > -infinity())
      each_term(before, dest, soften, [&](int, int i, double term) { sums[i] += flushed_exp<Real>(term - top); });
    for (int i = 0; i < kPanel; ++i) sum += sums[i];
    return {top, sum};
  }

  // Calls `add(source, its part of amount)`.
  template <class Add>
  KERNEL void share_exactly(Span<double> before, int dest, bool soften, Real amount, Add add) const {
    const Sum sum = exact_sum(before, dest, soften);
    const Real each = amount / sum.scaled;
    each_term(before, dest, soften,
              [&](int first, int i, double term) { add(first + i, each * flushed_exp<Real>(term - sum.top)); });
  }

 private:
  template <class Visit>
  KERNEL void each_term(Span<double> before, int dest, bool soften, Visit visit) const {
    for (int first = 0; first < width; first += kPanel) {
      const int64 at = in_panels(dest, first, width);
      SIMD_LOOP for (int i = 0; i < kPanel; ++i) visit(first, i, before[first + i] + softened(logs[at + i], soften));
    }
  }
};

// As in a Chance, a score whose power of two overflows stands for no path.
template <class Real>
KERNEL double as_score(double given) {
  return Real(given) * Real(1.4426950408889634) == -infinity() ? -infinity() : given;
}

// One team makes the FullMatrices.
template <class Real>
struct FillMatrices {
  DenseBatch batch;
  DenseScores scores;
  Graphs graphs;
  int width;
  Span<Real> matrices;

  KERNEL void operator()(Team& team) const {
    const FullMatrices<Real> out(matrices, width);
    const Layout graph = batch.graph_of(0);
    int spoiled = !graph.is_valid || graph.merges() || !batch.has_room(graph);
    EACH(i, out.logs.size()) out.logs[i] = -infinity();
    team.sync();
    EACH(source, graph.num_states) {
      for (int arc = graphs.arc_splits[source]; arc < graphs.arc_splits[source + 1]; ++arc) {
        const Real score = Real(as_score<Real>(scores.values.arcs[arc]));
        Real& sum = out.logs[in_panels(graphs.dests[arc], source, width)];
        if (!(score < infinity()) || scores.is_stale(graph, arc)) spoiled = 1;
        else sum = sum == -infinity() ? score : Real(larger(sum, score) + log1p(exp(-fabs(double(sum) - score))));
      }
    }
    spoiled = team.reduce(spoiled, BitOr());
    if (team.rank == 0) out.offsets[width] = spoiled ? not_a_number() : 0;
    EACH(dest, width) scale(out, int(dest));
  }

  KERNEL void scale(const FullMatrices<Real>& out, int dest) const {
    Real top = -infinity();
    for (int source = 0; source < width; ++source) top = larger(top, out.logs[in_panels(dest, source, width)]);
    out.offsets[dest] = top;
    for (int first = 0; first < width; first += kPanel) {
      const int64 at = in_panels(dest, first, width), across = in_panels(first, dest, width);
      SIMD_LOOP for (int i = 0; i < kPanel; ++i)
        out.backward[at + i] = flushed_exp<Real>(double(out.logs[at + i]) - top);
      for (int i = 0; i < kPanel; ++i) out.forward[across + i * kPanel] = out.backward[at + i];
    }
  }
};
REGISTER_SIMD(FillMatrices<float>);
REGISTER(FillMatrices<double>);

}  // namespace fsa

// What sums over frames begin with: the chances of a graph's arcs, and of each column at each step.
#pragma once

#include "losses/dense_batch.h"
#include "losses/expectation.h"
#include "losses/products.h"

namespace fsa {

// A step costs `given_scale` times what is given for it, plus `own_scale` times its own score.
struct Costs {
  StepValues given;  // Either half may be absent.
  double given_scale;
  double own_scale;

  KERNEL double of(const AnyFloats& values, int64 i, double score) const {
    return (values.size() ? given_scale * values[i] : 0) + (own_scale != 0 ? own_scale * score : 0);
  }
};

// Hands out parts of a team's scratch memory, in steps of 64 bytes. fsa/losses/forward_backward.py works out its size.
struct Room {
  Span<int> left;

  template <class T>
  KERNEL Span<T> take(int64 count) {
    return view_as<T>(cut_off(left, (count * sizeof(T) + 63) / 64 * 16)).slice(0, count);
  }
};

// [3][arc] a graph's weights: in the order of its arcs, of the matrix `entering`, and of `leaving`.
template <class Weight>
struct ArcWeights {
  Span<Weight> all;

  KERNEL Span<Weight> part(int i) const { return all.row(i, all.size() / 3); }
  KERNEL Span<Weight> of_arcs() const { return part(0); }
  KERNEL Matrix<Span<Weight>> entering(const Layout& graph, Stage& stage) const {
    return {graph.entering(), part(1), stage};
  }
  KERNEL Matrix<Span<Weight>> leaving(const Layout& graph, Stage& stage) const {
    return {graph.leaving(), part(2), stage};
  }

  static KERNEL Weight pending(const Layout& graph, const DenseScores& scores, const Costs& costs, int64 arc,
                               bool soften) {
    const double score = softened(scores.values.arcs[graph.first_arc + arc], soften);
    const double cost = Weight::kHasCosts ? costs.of(costs.given.arcs, graph.first_arc + arc, score) : 0;
    return Weight::pending(scores.is_stale(graph, arc) ? infinity() : score, cost);
  }

  // Ends with a barrier.
  KERNEL void fill(Team& team, const Layout& graph, const DenseScores& scores, const Costs& costs, bool soften) const {
    const Span<Weight> weights = of_arcs();
    EACH(arc, graph.num_arcs) weights[arc] = pending(graph, scores, costs, arc, soften);
    EACH(arc, graph.num_arcs) weights[arc].assign(weights[arc].settled());
    team.sync();
    const Span<int> entering = graph.entering().entries, leaving = graph.leaving().entries;
    EACH(i, graph.num_arcs) part(1)[i] = weights[entering[i]], part(2)[i] = weights[leaving[i]];
    team.sync();
  }

  // Whether one that this worker looks at is NaN or +inf.
  KERNEL int spoiled(Team& team) const {
    int found = 0;
    UNROLLED EACH(arc, of_arcs().size()) found |= all[arc].spoiled();
    return found;
  }
};

// The ArcWeights of a graph that all utterances share, so that a GPU's teams share them in its cache.
struct WeighGraph {
  DenseBatch batch;
  DenseScores scores;
  Span<float> out;

  KERNEL void operator()(Team& team) const {
    const Layout graph = batch.graph_of(0);
    const ArcWeights<Chance<float>> weights{view_as<Chance<float>>(out)};
    const auto weight = [&](int64 arc) { return weights.pending(graph, scores, Costs{}, arc, false).settled(); };
    EACH_ITEM(i, graph.num_arcs) {
      weights.part(0)[i] = weight(i);
      weights.part(1)[i] = weight(graph.entering().entries[i]);
      weights.part(2)[i] = weight(graph.leaving().entries[i]);
    }
  }
};
REGISTER(WeighGraph);

// A team's utterances, one for each slot of `Number`, longest first. Where there are several, they share a graph.
template <class Number>
struct StepChances {
  using Weight = typename Number::Weight;
  static constexpr int kSlots = Number::kSlots;

  Layout graph;
  int count, num_steps;
  int utterances[kSlots];
  Segment segments[kSlots];
  ArcWeights<Weight> weights;
  Span<Number> emissions;  // [step][column]

  KERNEL StepChances(const DenseBatch& batch, Range ranks)
      : graph(batch.graph_of(batch.ranked(ranks.begin))), count(ranks.size()) {
    for (int slot = 0; slot < kSlots; ++slot) {
      utterances[slot] = slot < count ? batch.ranked(ranks.begin + slot) : -1;
      segments[slot] = slot < count ? batch.segment(utterances[slot]) : Segment{0, 0, -1, true};
    }
    num_steps = segments[0].duration + 1;
  }

  KERNEL Span<Number> emissions_at(int t) const { return emissions.row(t, graph.num_columns); }

  // Fills `emissions`. Returns a bit for each slot that met NaN, +inf or a fault, there or in the weights. A barrier.
  KERNEL int read_frames(Team& team, const DenseBatch& batch, const DenseScores& scores, const Costs& costs,
                         bool soften) const {
    constexpr int kAcross = Team::size < 32 ? 1 : 32;  // A warp to a row.
    const struct { int rank, size; } across{team.rank % kAcross, kAcross};
    for (int t = team.rank / kAcross; t < num_steps; t += Team::size / kAcross) {
      const Span<Number> row = emissions_at(t);
      for (int slot = 0; slot < kSlots; ++slot) {
        const bool has_costs = Number::kHasCosts && t < segments[slot].duration;
        const int64 first = has_costs ? costs.given.start_of(batch, segments[slot].first_row + t) : 0;
        scores.each_column(across, batch, graph, segments[slot], t, [&](int64 column, double given, int label) {
          const double score = softened(given, soften);
          const int64 place = first + label * costs.given.class_stride;
          const double cost = has_costs && label >= 0 ? costs.of(costs.given.frames, place, score) : 0;
          row[column].set(slot, Weight::pending(score, cost));
        });
      }
    }
    team.sync();
    int spoiled = weights.spoiled(team) || !graph.is_valid ? ~0 : 0;
    for (int slot = 0; slot < kSlots; ++slot) spoiled |= int(!segments[slot].is_valid) << slot;
    EACH(i, emissions.size()) {  // A flat loop, which the host runs as vectors.
      for (int slot = 0; slot < kSlots; ++slot) {
        const Weight emission = emissions[i].get(slot).settled();
        emissions[i].set(slot, emission);
        spoiled |= int(emission.spoiled()) << slot;
      }
    }
    return team.reduce(spoiled, BitOr());
  }
};

}  // namespace fsa

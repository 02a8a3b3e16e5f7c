// The total of a graph intersected with an utterance's frames, and the posteriors, with no lattice.
#pragma once

#include "losses/steps.h"

namespace fsa {

// A number for each cell, and for each utterance and arc. Those that are absent are not wanted.
struct Counts {
  SomeFloats cells;
  SomeFloats arcs;
};

// The teams share the utterances of ranks [first, last), taking one for each slot of `Number` at a time.
template <class Number>
struct DenseTotals {
  DenseBatch batch;
  DenseScores scores;
  Costs costs;  // Only for an Expectation, as are `excesses` and `covariances`.
  Span<float> shared_weights;  // From WeighGraph; or empty, and then each team finds its own.
  int first;
  int last;
  int only_huge;  // Whether to leave out the utterances whose `totals` float32 has already found well.
  Span<int> scratch;  // [lane][room]
  int64 room;
  Span<double> totals;  // [utterance]
  Span<double> excesses;  // [utterance] the mean cost, less `own_scale` times the total; 0 with no path
  Counts posteriors;
  Counts covariances;

  using Weight = typename Number::Weight;
  using Share = typename Number::Share;
  static constexpr int kSlots = Number::kSlots;

  struct Work : StepChances<Number> {
    using StepChances<Number>::StepChances;

    Stage* stage;
    int num_layers;
    Span<Number> history;  // [step + 1][node] forward chances; only the latest two, with no backward pass
    Span<Number> merged, backward;  // [state]
    Span<Number> onward;  // [node] backward chances, with the node's emission
    Span<Share> column_shares, arc_shares;

    KERNEL Span<Number> layer(int step) const { return history.row(step % num_layers, this->graph.num_nodes); }
  };

  KERNEL bool with_backward() const {
    return posteriors.cells.size() || posteriors.arcs.size() || covariances.cells.size() || covariances.arcs.size();
  }

  KERNEL void operator()(Team& team) const {
    SHARED(Stage, stage);
    for (int64 rank = first + int64(team.index) * kSlots; rank < last; rank += int64(team.count) * kSlots) {
      Work work(batch, {int(rank), int(smaller<int64>(rank + kSlots, last))});
      const bool is_wanted = !only_huge || is_beyond(totals[work.utterances[0]], kMaxFloatTotal);
      team.sync();  // All have read the total, and are done with the scratch memory.
      if (!is_wanted) continue;
      if (work.graph.num_states > 0 && batch.has_room(work.graph)) {
        work.stage = &stage;
        find_room(team, work);
        solve(team, parked(team, work));
      } else if (team.rank == 0) {
        for (int slot = 0; slot < kSlots && slot < work.count; ++slot)
          report(work.utterances[slot], Weight::zero(), work.graph.num_states > 0 || !work.segments[slot].is_valid,
                 false);
      }
    }
  }

  KERNEL void find_room(const Team& team, Work& work) const {
    const Layout& graph = work.graph;
    Room left{scratch.row(team.lane, room)};
    work.num_layers = with_backward() ? work.num_steps + 1 : 2;
    work.weights.all =
        shared_weights.size() ? view_as<Weight>(shared_weights) : left.take<Weight>(3ll * graph.num_arcs);
    work.emissions = left.take<Number>(int64(work.num_steps) * graph.num_columns);
    work.history = left.take<Number>(int64(work.num_layers) * graph.num_nodes);
    work.merged = left.take<Number>(graph.num_states), work.backward = left.take<Number>(graph.num_states);
    work.onward = left.take<Number>(graph.num_nodes);
    work.column_shares = left.take<Share>(graph.num_columns);
    work.arc_shares = left.take<Share>(posteriors.arcs.size() || covariances.arcs.size() ? graph.num_arcs : 0);
  }

  KERNEL void solve(Team& team, const Work& work) const {
    for (bool soften = false;; soften = true) {
      if (!shared_weights.size()) work.weights.fill(team, work.graph, scores, costs, soften);
      const int spoiled = work.read_frames(team, batch, scores, costs, soften);
      const Number total = forward(team, work);
      for (int slot = 0; slot < kSlots && slot < work.count && team.rank == 0; ++slot)
        report(work.utterances[slot], total.get(slot), spoiled >> slot & 1, soften);
      if constexpr (sizeof(typename Number::Real) == sizeof(double)) {
        if (!soften && (with_backward() || Number::kHasCosts) && is_beyond(total.to_log(), kMaxDoubleTotal)) continue;
      }
      if (with_backward()) backward(team, work, total);
      return;
    }
  }

  KERNEL void report(int utterance, const Weight& total, bool is_spoiled, bool is_softened) const {
    const double log_total = is_spoiled ? not_a_number() : total.to_log();
    if (!is_softened) totals[utterance] = log_total;
    if constexpr (Number::kHasCosts)
      excesses[utterance] = log_total == -infinity() ? 0 : total.mean() - costs.own_scale * log_total;
  }

  // The forward chances of the states before `step`. Every worker must call it.
  KERNEL Span<Number> states_before(Team& team, const Work& work, const Matrix<Ones>& merging, int step) const {
    if (!work.graph.merges()) return work.layer(step);
    merging.multiply(team, work.layer(step), Ones(), [&](int state, const Number& sum) { work.merged[state] = sum; });
    return work.merged;
  }

  KERNEL Number forward(Team& team, const Work& work) const {
    const Layout& graph = work.graph;
    const auto entering = work.weights.entering(graph, *work.stage);
    const Matrix<Ones> merging(graph.merging(), {}, *work.stage);
    EACH(node, graph.num_nodes) work.history[node] = node == 0 ? Number::one() : Number::zero();
    team.sync();
    Number total = Number::zero();
    for (int t = 0; t < work.num_steps; ++t) {
      interruption_point();
      const Span<Number> emissions = work.emissions_at(t), next = work.layer(t + 1);
      entering.multiply(
          team, states_before(team, work, merging, t), [&](int node) { return emissions[graph.node_columns[node]]; },
          [&](int node, const Number& reaching) { next[node] = reaching; });
      for (int slot = 0; slot < kSlots; ++slot)
        if (t == work.segments[slot].duration) total.set(slot, next[graph.num_states - 1].get(slot));
    }
    return total;
  }

  // The backward chances are divided by the total from the outset, so their products with forward ones are posteriors.
  KERNEL void backward(Team& team, const Work& work, const Number& total) const {
    const Layout& graph = work.graph;
    const auto leaving = work.weights.leaving(graph, *work.stage);
    const Matrix<Ones> merging(graph.merging(), {}, *work.stage);
    const int final_state = graph.num_states - 1;
    EACH(state, graph.num_states) work.backward[state] = state == final_state ? total.inverse() : Number::zero();
    EACH(column, graph.num_columns) work.column_shares[column] = Share{};
    EACH(arc, work.arc_shares.size()) work.arc_shares[arc] = Share{};
    team.sync();
    for (int t = work.num_steps - 1; t >= 0; --t) {
      interruption_point();
      share_among_columns(team, work, t);
      if (work.arc_shares.size()) share_among_arcs(team, work, states_before(team, work, merging, t));
      for (int slot = 0; slot < kSlots; ++slot) {
        if (t < work.segments[slot].duration)
          store(team, work.column_shares, slot, posteriors.cells, covariances.cells,
                batch.first_cell(work.segments[slot], t));
      }
      EACH(column, graph.num_columns) work.column_shares[column] = Share{};
      // Slots end at different steps, so the final state stays ready for each.
      leaving.multiply(team, work.onward, Ones(), [&](int state, const Number& sum) {
        if (state != final_state) work.backward[state] = sum;
      });
    }
    for (int slot = 0; slot < kSlots && slot < work.count; ++slot)
      store(team, work.arc_shares, slot, posteriors.arcs, covariances.arcs,
            batch.first_count(work.utterances[slot], graph));
  }

  // Also fills `onward`. Ends with a barrier.
  KERNEL void share_among_columns(Team& team, const Work& work, int t) const {
    const Span<Number> emissions = work.emissions_at(t), reached = work.layer(t + 1);
    struct Node {
      Number onward, posterior;
      int column;
    };
    const auto load = [&](int node) {
      const int column = work.graph.node_columns[node];
      const Number after = work.backward[work.graph.merges() ? work.graph.node_states[node] : node];
      return Node{after * emissions[column], reached[node] * after, column};
    };
    each_loaded(team, work.graph.num_nodes, load, [&](int node, const Node& found) {
      work.onward[node] = found.onward;
      found.posterior.add_to(work.column_shares[found.column]);
    });
    team.sync();
  }

  KERNEL void share_among_arcs(Team& team, const Work& work, Span<Number> before) const {
    const Span<int> sources = work.graph.arc_sources, nodes = work.graph.arc_nodes;
    const Span<Weight> weights = work.weights.of_arcs();
    EACH(arc, nodes.size())
      work.arc_shares[arc] += (before[sources[arc]] * work.onward[nodes[arc]] * weights[arc]).plain();
  }

  KERNEL void store(Team& team, Span<Share> shares, int slot, SomeFloats plain, SomeFloats with_costs,
                    int64 first) const {
    if constexpr (Number::kHasCosts) {
      plain.fill(team, first, shares.size(), [&](int64 i) { return shares[i].posterior; });
      with_costs.fill(team, first, shares.size(), [&](int64 i) { return shares[i].covariance; });
    } else {
      plain.fill(team, first, shares.size(), [&](int64 i) { return in_slot(shares[i], slot); });
    }
  }
};

using FloatChance = Chance<float>;
using WideChance = Chance<float>;  // For large graphs. By its name, a GPU gives it wide teams.
using FloatChances = Chance<Floats>;
using DoubleChance = Chance<double>;
REGISTER_SIMD(DenseTotals<FloatChance>);
REGISTER_SIMD(DenseTotals<WideChance>);
REGISTER_SIMD(DenseTotals<FloatChances>);
REGISTER(DenseTotals<DoubleChance>);
REGISTER_SIMD(DenseTotals<Expectation>);

}  // namespace fsa

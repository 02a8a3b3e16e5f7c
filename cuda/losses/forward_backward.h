// The total of a graph intersected with an utterance's frames, and the posteriors, with no lattice.
//
// A *column* is a label that the graph uses, and a *node* is a state together with a column that enters
// it. A frame's score is then applied once to each node rather than to each arc, and a step is a product
// with a fixed sparse matrix. Where no state has two nodes, the nodes are the states, and `merging` is empty.
// An utterance of T frames takes T + 1 steps, the last over column 0, the label -1, alone.
#pragma once

#include "losses/columns.h"
#include "losses/jagged.h"

namespace fsa {

// As in fsa/losses/node_graphs.py.
struct NodeGraphs {
  Jagged entering;  // [node][source state]
  Jagged merging;  // [state][node]
  Jagged leaving;  // [state][node that an arc enters]
  Span<const int> node_states;  // [node]
  Span<const int> node_columns;  // [node]
  Span<const int> arc_sources;  // [arc]
  Span<const int> arc_nodes;  // [arc]
};

// A team takes an utterance for each slot of `Value`. Where there are several, they share a graph.
template <class Real, class Value>
struct DenseTotals {
  NodeGraphs graphs;
  Segments batch;
  Span<const Real> entering_weights;  // [position][2], and so are the next three
  Span<const Real> merging_weights;
  Span<const Real> leaving_weights;
  Span<const Real> arc_weights;  // In the order of the arcs; needed only for `arc_counts`.
  Span<const int> order;  // [team][slot] -> utterance, longest first
  Span<Real> scratch;  // [lane][room]
  int64 room;
  int with_backward;
  Span<double> totals;  // [utterance]
  Span<Real> cells;  // Scores on entry. The backward pass leaves posteriors.
  Span<Real> arc_counts;  // [utterance][arc of its graph], or empty; zero on entry

  using Many = Chance<Value>;
  static constexpr int kSlots = Many::kSlots;

  // A team's utterances, and its scratch memory, whose size fsa/losses/forward_backward.py works out.
  struct Work {
    Span<const int> utterances, node_states, node_columns;
    int graph, num_states, num_nodes, num_columns, num_steps, num_layers;
    bool merges;
    Span<Many> emissions;  // [step][column]
    Span<Many> history;  // [step + 1][node] forward chances; only the latest two, with no backward pass
    Span<Many> merged, backward;  // [state]
    Span<Many> onward;  // [node] backward chances, with the node's emission
    Span<Value> column_shares, arc_shares;

    KERNEL Span<Many> layer(int step) const { return history.row(step % num_layers, num_nodes); }
  };

  KERNEL void operator()(Team& team) const {
    const Work work = open(team);
    if (work.num_states == 0) {
      EACH(slot, work.utterances.size()) totals[work.utterances[slot]] = -infinity();
      return;
    }
    const int spoiled = read_frames(team, work);
    Many total = forward(team, work);
    EACH(slot, work.utterances.size())
      totals[work.utterances[slot]] = spoiled >> slot & 1 ? infinity() - infinity() : total.get(int(slot)).to_log();
    if (!with_backward) return;
    backward(team, work, total);
    store_arc_counts(team, work, spoiled);
  }

  KERNEL Work open(const Team& team) const {
    Work work;
    work.utterances = order.slice(int64(team.index) * kSlots, smaller(int64(team.index + 1) * kSlots, order.size()));
    const int graph = work.graph = int(batch.graph_of[work.utterances[0]]);
    work.node_states = graphs.entering.own_rows(graphs.node_states, graph);
    work.node_columns = graphs.entering.own_rows(graphs.node_columns, graph);
    work.num_states = graphs.leaving.row_splits[graph + 1] - graphs.leaving.row_splits[graph];
    work.num_nodes = int(work.node_states.size());
    work.num_columns = int(batch.keys(work.utterances[0]).size());
    work.num_steps = int(batch.durations[work.utterances[0]]) + 1;
    work.num_layers = with_backward ? work.num_steps + 1 : 2;
    work.merges = graphs.merging.rows.size() > 0;
    Span<Real> left = scratch.row(team.lane, room);
    const auto take = [&](int64 floats) {
      const Span<Real> taken = left.slice(0, floats * kSlots);
      left = left.slice(taken.size(), left.size());
      return taken;
    };
    work.emissions = view_as<Many>(take(2 * int64(work.num_steps) * work.num_columns));
    work.history = view_as<Many>(take(2 * int64(work.num_layers) * work.num_nodes));
    work.merged = view_as<Many>(take(2 * int64(work.num_states)));
    work.backward = view_as<Many>(take(2 * int64(work.num_states)));
    work.onward = view_as<Many>(take(2 * int64(work.num_nodes)));
    work.column_shares = view_as<Value>(take(work.num_columns));
    work.arc_shares = view_as<Value>(take(arc_counts.size() ? own_arcs(work, graphs.arc_nodes).size() : 0));
    return work;
  }

  template <class T>
  KERNEL Span<T> own_arcs(const Work& work, Span<T> all) const { return graphs.leaving.own_entries(all, work.graph); }

  // Fills `emissions`, and returns a bit for each slot that met NaN or +inf, there or in the graph. A barrier.
  KERNEL int read_frames(Team& team, const Work& work) const {
    constexpr int kAcross = Team::size < 32 ? 1 : 32;  // A warp to a row.
    for (int t = team.rank / kAcross; t < work.num_steps; t += Team::size / kAcross) {
      const Span<Many> emissions = work.emissions.row(t, work.num_columns);
      for (int slot = 0; slot < kSlots; ++slot) {
        const int utterance = slot < work.utterances.size() ? work.utterances[slot] : -1;
        const int64 duration = utterance < 0 ? -1 : batch.durations[utterance];
        const int64 first = t < duration ? batch.cell_starts[utterance] + int64(t) * work.num_columns : 0;
        for (int column = team.rank % kAcross; column < work.num_columns; column += kAcross) {
          const Real at_end = t == duration && column == 0 ? 0 : -infinity();
          in_slot(emissions[column].twos, slot) = t < duration ? cells[first + column] : at_end;
        }
      }
    }
    team.sync();  // `twos` holds logs, which a flat loop converts as vectors.
    int spoiled = Matrix<Real>(graphs.leaving, leaving_weights, work.graph).spoiled(team) ? ~0 : 0;
    EACH(i, work.emissions.size()) {
      for (int slot = 0; slot < kSlots; ++slot) {
        const Chance<Real> emission = Chance<Real>::from_log(in_slot(work.emissions[i].twos, slot));
        work.emissions[i].set(slot, emission);
        spoiled |= int(emission.spoiled()) << slot;
      }
    }
    return team.reduce(spoiled, BitOr());
  }

  // The forward chances of the states before `step`. Every worker must call it.
  KERNEL Span<Many> states_before(Team& team, const Work& work, const Matrix<Real>& merging, int step) const {
    if (!work.merges) return work.layer(step);
    merging.multiply(team, work.layer(step), [&](int state, const Many& sum) { work.merged[state] = sum; });
    return work.merged;
  }

  KERNEL Many forward(Team& team, const Work& work) const {
    const Matrix<Real> entering(graphs.entering, entering_weights, work.graph);
    const Matrix<Real> merging(graphs.merging, merging_weights, work.graph);
    // The first node belongs to the start state, and the last is the final state's only one.
    EACH(node, work.num_nodes) work.history[node] = node == 0 ? Many::one() : Many::zero();
    team.sync();
    Many total = Many::zero();
    for (int t = 0; t < work.num_steps; ++t) {
      interruption_point();
      const Span<Many> emissions = work.emissions.row(t, work.num_columns), next = work.layer(t + 1);
      entering.multiply(team, states_before(team, work, merging, t), [&](int node, const Many& sum) {
        next[node] = sum * emissions[work.node_columns[node]];
      });
      for (int slot = 0; slot < work.utterances.size(); ++slot)
        if (t == batch.durations[work.utterances[slot]]) total.set(slot, next[work.num_nodes - 1].get(slot));
    }
    return total;
  }

  // The backward chances are divided by the total from the outset, so their products with forward ones are posteriors.
  KERNEL void backward(Team& team, const Work& work, const Many& total) const {
    const Matrix<Real> leaving(graphs.leaving, leaving_weights, work.graph);
    const Matrix<Real> merging(graphs.merging, merging_weights, work.graph);
    const int final_state = work.num_states - 1;
    EACH(state, work.num_states) work.backward[state] = state == final_state ? total.inverse() : Many::zero();
    EACH(column, work.num_columns) work.column_shares[column] = Value{};
    EACH(arc, work.arc_shares.size()) work.arc_shares[arc] = Value{};
    team.sync();
    for (int t = work.num_steps - 1; t >= 0; --t) {
      interruption_point();
      share_among_columns(team, work, t);
      if (work.arc_shares.size()) share_among_arcs(team, work, states_before(team, work, merging, t));
      store_posteriors(team, work, t);
      // Slots end at different steps, so the final state stays ready for each.
      leaving.multiply(team, work.onward, [&](int state, const Many& sum) {
        if (state != final_state) work.backward[state] = sum;
      });
    }
  }

  // Either all utterances have graph 0, or each has its own. A spoiled one's counts stay zero.
  KERNEL void store_arc_counts(Team& team, const Work& work, int spoiled) const {
    for (int slot = 0; slot < work.utterances.size(); ++slot) {
      if (spoiled >> slot & 1) continue;
      const int64 sharers_before = work.utterances[slot] - work.graph;
      const int64 first = graphs.leaving.entry_splits[work.graph] + sharers_before * work.arc_shares.size();
      EACH(arc, work.arc_shares.size()) arc_counts[first + arc] = in_slot(work.arc_shares[arc], slot);
    }
  }

  // Also fills `onward`. Ends with a barrier.
  KERNEL void share_among_columns(Team& team, const Work& work, int t) const {
    const Span<Many> emissions = work.emissions.row(t, work.num_columns), reached = work.layer(t + 1);
    EACH(node, work.num_nodes) {
      const int column = work.node_columns[node];
      const Many after = work.backward[work.node_states[node]], posterior = reached[node] * after;
      work.onward[node] = after * emissions[column];
      if constexpr (kSlots == 1) {
        if (posterior.twos > -Many::kNegligible) atomic_add(work.column_shares[column], posterior.plain());
      } else if constexpr (Team::size == 1) {
        work.column_shares[column] += posterior.plain();
      } else {
        Value share = posterior.plain();
        for (int slot = 0; slot < kSlots; ++slot)
          atomic_add(in_slot(work.column_shares[column], slot), in_slot(share, slot));
      }
    }
    team.sync();
  }

  KERNEL void share_among_arcs(Team& team, const Work& work, Span<Many> before) const {
    const Span<const int> sources = own_arcs(work, graphs.arc_sources), nodes = own_arcs(work, graphs.arc_nodes);
    const Span<const Chance<Real>> weights = own_arcs(work, view_as<const Chance<Real>>(arc_weights));
    EACH(arc, nodes.size()) {
      work.arc_shares[arc] += (before[sources[arc]] * work.onward[nodes[arc]] * weights[arc]).plain();
    }
  }

  // Also clears `column_shares` for the next step.
  KERNEL void store_posteriors(Team& team, const Work& work, int t) const {
    for (int slot = 0; slot < work.utterances.size(); ++slot) {
      const int utterance = work.utterances[slot];
      if (t >= batch.durations[utterance]) continue;
      const Span<Real> posteriors = batch.cells(cells, utterance, t, work.num_columns);
      EACH(column, work.num_columns) posteriors[column] = in_slot(work.column_shares[column], slot);
    }
    EACH(column, work.num_columns) work.column_shares[column] = Value{};
  }
};
REGISTER_SIMD(DenseTotals<float, float>);
REGISTER_SIMD(DenseTotals<float, Floats>);
REGISTER(DenseTotals<double, double>);

}  // namespace fsa

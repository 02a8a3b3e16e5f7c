// The exact lattice of a graph and an utterance, in O(frames x arcs) time, over a table with a
// cell for every layer and graph state. States and arcs come out in the graph's order.
#pragma once

#include "fsa/frames.h"

namespace fsa {

struct Trellis {
  Span<const int64> cell_splits;  // [utterance + 1]
  Span<const float> beams;  // [utterance]
  Span<float> forward;  // [utterance][layer][state], relative to the best of the layer before
  Span<float> slack;  // The same axes.
  Span<int> number;  // The same axes: the state's position among those that its layer keeps.
  Span<int> first_arc;  // The same axes: the position of its first arc among its layer's.
  Span<float> best;  // [utterance][layer]
  Span<int> num_states;  // [utterance][layer], zero on entry
  Span<int> num_arcs;  // [utterance][step], zero on entry
};

// One step of one utterance, between layers t and t + 1.
struct TrellisStep {
  const Utterances& batch;
  Graph graph;
  Step step;
  float best, beam;
  int64 cells;  // Where layer t begins.

  KERNEL TrellisStep(const Utterances& batch, const Trellis& trellis, int utterance, int t)
      : batch(batch), graph(batch.graph(utterance)), step(batch.step(utterance, t)),
        best(batch.own(trellis.best, utterance, 1)[t]), beam(trellis.beams[utterance]),
        cells(trellis.cell_splits[utterance] + int64(t) * graph.num_states()) {}

  template <class T>
  KERNEL Span<T> here(Span<T> table) const { return table.slice(cells, cells + graph.num_states()); }
  template <class T>
  KERNEL Span<T> next(Span<T> table) const {
    return table.slice(cells + graph.num_states(), cells + 2 * int64(graph.num_states()));
  }
  KERNEL float arrival(float forward, int64 arc) const {
    return forward - best + batch.scores[arc] + step[batch.labels[arc]];
  }
  // +inf or NaN, and so past any beam, where the arc is on no path.
  KERNEL float slack(const Trellis& trellis, float forward, int64 arc) const {
    const int dest = batch.graphs.dests[arc];
    return next(trellis.forward)[dest] - arrival(forward, arc) + next(trellis.slack)[dest];
  }
};

// Fills the table, and counts what each layer keeps.
struct MeasureLattice {
  Utterances batch;
  Trellis trellis;
  Span<int> outcomes;  // [utterance]

  KERNEL void operator()(Team& team) const {
    const int outcome = run_forward(team, team.index);
    if (team.rank == 0) outcomes[team.index] = outcome;
    if (outcome == kFinished) run_backward(team, team.index);
  }

  KERNEL int run_forward(Team& team, int utterance) const {
    const Graph graph = batch.graph(utterance);
    if (graph.num_states() == 0) return kNoPath;
    const Span<float> best = batch.own(trellis.best, utterance, 1);
    EACH(state, graph.num_states()) trellis.forward[trellis.cell_splits[utterance] + state] = state ? -infinity() : 0.0f;
    if (team.rank == 0) best[0] = 0;
    for (int t = 0; t < batch.num_steps(utterance); ++t) {
      if (batch.step(utterance, t).spoiled(team)) return kBadLogProb;  // Its barrier publishes best[t].
      const TrellisStep at(batch, trellis, utterance, t);
      const Span<float> here = at.here(trellis.forward), next = at.next(trellis.forward);
      EACH(state, next.size()) next[state] = -infinity();
      team.sync();
      struct Source { int begin, end; float forward; };
      int bad = 0;
      each_arc(
          team, graph.num_states(),
          [&](int state) {
            const Range arcs = here[state] > -infinity() ? graph.arcs(state) : Range{0, 0};
            return Source{arcs.begin, arcs.end, here[state]};
          },
          [&](Source from, int arc) {
            const float arrival = at.arrival(from.forward, arc);
            bad |= !(arrival < infinity());
            atomic_max(next[batch.graphs.dests[arc]], arrival);
          });
      if (team.reduce(bad, BitOr())) return kBadGraphScore;
      float top = -infinity();
      EACH(state, next.size()) top = larger(top, next[state]);
      top = team.reduce(top, Max());
      if (top == -infinity()) return kNoPath;
      if (team.rank == 0) best[t + 1] = top;
    }
    return kFinished;
  }

  KERNEL void run_backward(Team& team, int utterance) const {
    const int last = batch.num_steps(utterance) - 1;
    const TrellisStep end(batch, trellis, utterance, last);
    EACH(state, end.graph.num_states()) {
      end.next(trellis.slack)[state] = state == end.graph.final_state() ? 0.0f : infinity();
      end.next(trellis.number)[state] = 0;
    }
    if (team.rank == 0) batch.own(trellis.num_states, utterance, 1)[last + 1] = 1;
    team.sync();
    for (int t = last; t >= 0; --t) {
      const TrellisStep at(batch, trellis, utterance, t);
      const Span<float> forward = at.here(trellis.forward);
      const Span<int> first_arc = at.here(trellis.first_arc);  // Arc counts, until they are packed.
      each_range(
          team, forward.size(),
          [&](int64 state) { return forward[state] > -infinity() ? at.graph.arcs(state) : Range{0, 0}; },
          [&](auto& crew, int64 state, Range arcs) {
            float least = infinity();
            int kept = 0;
            EACH_IN(crew, arc, arcs.begin, arcs.end) {
              const float slack = at.slack(trellis, forward[state], arc);
              least = smaller(least, slack);
              kept += slack <= at.beam;
            }
            least = crew.reduce(least, Min());
            kept = crew.reduce(kept, Plus());
            if (crew.rank != 0) return;
            at.here(trellis.slack)[state] = least;
            first_arc[state] = kept;
          });
      const Range states{0, at.graph.num_states()};
      const int num_states = pack<int>(
          team, states, 0, [&](int state, int&) { return first_arc[state] > 0; },
          [&](int state, int, int position) { at.here(trellis.number)[state] = position; });
      const int num_arcs = pack<int>(
          team, states, 0, [&](int state, int&) { return first_arc[state]; },
          [&](int state, int, int position) { first_arc[state] = position; });
      if (team.rank != 0) continue;
      batch.own(trellis.num_states, utterance, 1)[t] = num_states;
      batch.own(trellis.num_arcs, utterance, 0)[t] = num_arcs;
    }
  }
};
REGISTER(MeasureLattice);

// Writes the lattice. One team takes one step of one utterance.
struct FillLattice {
  Utterances batch;
  Trellis trellis;
  Span<const int> utterance_of;  // [step]
  Span<const int> layer_splits;  // [layer + 1] -> lattice state
  Span<const int> step_arc_splits;  // [step + 1] -> lattice arc
  Span<int> arc_splits;  // [lattice state + 1]
  Span<int> dests;  // [lattice arc]
  Span<int> arc_map;  // [lattice arc] -> graph arc

  KERNEL void operator()(Team& team) const {
    const Range out{step_arc_splits[team.index], step_arc_splits[team.index + 1]};
    if (out.size() == 0) return;
    const int utterance = utterance_of[team.index], t = team.index - batch.step_splits[utterance];
    const Span<const int> layers = batch.own(layer_splits, utterance, 1);
    const TrellisStep at(batch, trellis, utterance, t);
    const int next_layer = layers[t + 1] - layers[0];
    if (team.rank == 0 && t + 1 == batch.num_steps(utterance)) arc_splits[layers[t + 1]] = out.end;
    each_range(
        team, at.graph.num_states(),
        [&](int64 state) { return at.here(trellis.slack)[state] <= at.beam ? at.graph.arcs(state) : Range{0, 0}; },
        [&](auto& crew, int64 state, Range arcs) {
          if (arcs.size() == 0) return;
          const int first = out.begin + at.here(trellis.first_arc)[state];
          const float forward = at.here(trellis.forward)[state];
          if (crew.rank == 0) arc_splits[layers[t] + at.here(trellis.number)[state]] = first;
          pack<int>(
              crew, arcs, first, [&](int arc, int&) { return at.slack(trellis, forward, arc) <= at.beam; },
              [&](int arc, int, int position) {
                dests[position] = next_layer + at.next(trellis.number)[batch.graphs.dests[arc]];
                arc_map[position] = arc;
              });
        });
  }
};
REGISTER(FillLattice);

}  // namespace fsa

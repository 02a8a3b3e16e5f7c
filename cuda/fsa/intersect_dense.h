// The exact lattice of a graph and an utterance, in O(frames x arcs) time, over a table with a
// cell for every layer and graph state. States and arcs come out in the graph's order.
#pragma once

#include "fsa/frames.h"
#include "team/warp.h"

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
  KERNEL Range arcs_if_reached(Span<float> forward, int state) const {
    const Range arcs = graph.arcs(state);
    return {arcs.begin, forward[state] > -infinity() ? arcs.end : arcs.begin};
  }

  // What is loaded for an arc. Looking its label up may branch, so that is left until several have been fetched.
  struct Arc { int dest, label; float score; };
  struct Onward { Arc arc; float forward, slack; };  // With those of its destination.

  KERNEL Arc arc(int i) const { return {batch.graphs.dests[i], batch.labels[i], batch.scores[i]}; }
  KERNEL Onward onward(const Trellis& trellis, int i) const {
    const Arc own = arc(i);
    return {own, next(trellis.forward)[own.dest], next(trellis.slack)[own.dest]};
  }
  KERNEL float arrival(float forward, Arc arc) const { return forward - best + arc.score + step[arc.label]; }
  // +inf or NaN, and so past any beam, where the arc is on no path.
  KERNEL float slack(float forward, Onward way) const { return way.forward - arrival(forward, way.arc) + way.slack; }
};

// Fills the table, and counts what each layer keeps.
template <class Width>
struct MeasureLattice {
  Utterances batch;
  Trellis trellis;
  Span<int64> reports;  // [utterance][3], zero on entry: its Outcome, and its lattice's states and arcs

  KERNEL void operator()(Team& team) const {
    const int outcome = run_forward(team, team.index);
    if (team.rank == 0) reports.row(team.index, 3)[0] = outcome;
    if (outcome == kFinished) run_backward(team, team.index);
  }

  KERNEL int run_forward(Team& team, int utterance) const {
    const Graph graph = batch.graph(utterance);
    if (graph.num_states() == 0) return kNoPath;
    const Span<float> best = batch.own(trellis.best, utterance, 1);
    EACH(state, graph.num_states())
      trellis.forward[trellis.cell_splits[utterance] + state] = state ? -infinity() : 0.0f;
    if (team.rank == 0) best[0] = 0;
    for (int t = 0; t < batch.num_steps(utterance); ++t) {
      if (batch.step(utterance, t).spoiled(team)) return kBadLogProb;  // Its barrier publishes best[t].
      const TrellisStep at(batch, trellis, utterance, t);
      const Span<float> here = at.here(trellis.forward), next = at.next(trellis.forward);
      EACH(state, next.size()) next[state] = -infinity();
      team.sync();
      int bad = 0;
      each_row(
          team, graph.num_states(), [&](int state) { return at.arcs_if_reached(here, state); },
          [&](auto& crew, int state, Range arcs) {
            const float forward = here[state];
            each_fetched<4>(
                crew, arcs, [&](int arc) { return at.arc(arc); },
                [&](int, TrellisStep::Arc arc) {
                  const float arrival = at.arrival(forward, arc);
                  bad |= !(arrival < infinity());
                  atomic_max(next[arc.dest], arrival);
                });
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
    int64 all_states = 1, all_arcs = 0;
    for (int t = last; t >= 0; --t) {
      const TrellisStep at(batch, trellis, utterance, t);
      find_slack(team, at);
      const Kept kept = number_kept(team, at);
      all_states += kept.states, all_arcs += kept.arcs;
      if (team.rank != 0) continue;
      batch.own(trellis.num_states, utterance, 1)[t] = kept.states;
      batch.own(trellis.num_arcs, utterance, 0)[t] = kept.arcs;
    }
    if (team.rank == 0) reports.row(utterance, 3)[1] = all_states, reports.row(utterance, 3)[2] = all_arcs;
  }

  // Leaves in `first_arc` how many arcs each state keeps. A barrier.
  KERNEL void find_slack(Team& team, const TrellisStep& at) const {
    const Span<float> here = at.here(trellis.forward);
    each_row(
        team, at.graph.num_states(), [&](int state) { return at.arcs_if_reached(here, state); },
        [&](auto& crew, int state, Range arcs) {
          const float forward = here[state];
          float least = infinity();
          int kept = 0;
          each_fetched<4>(
              crew, arcs, [&](int arc) { return at.onward(trellis, arc); },
              [&](int, TrellisStep::Onward way) {
                const float slack = at.slack(forward, way);
                least = smaller(least, slack);
                kept += slack <= at.beam;
              });
          least = crew.reduce(least, Min());
          kept = crew.reduce(kept, Plus());
          if (crew.rank != 0) return;
          at.here(trellis.slack)[state] = least;
          at.here(trellis.first_arc)[state] = kept;
        });
  }

  struct Kept { int states, arcs; };

  // Turns those counts into positions. Each worker takes consecutive states, so that one scan serves the layer.
  KERNEL Kept number_kept(Team& team, const TrellisStep& at) const {
    const Span<int> number = at.here(trellis.number), first_arc = at.here(trellis.first_arc);
    const Range own = stretch(team, {0, at.graph.num_states()});
    const auto count_of = [&](int state) { return first_arc[state]; };
    constexpr int64 kState = 1ll << 32;  // States count in the high half, and arcs in the low.
    Solo solo;
    int64 position = 0, total = 0;
    if constexpr (Team::size > 1) {
      each_fetched(solo, own, count_of, [&](int, int arcs) { position += arcs ? kState + arcs : 0; });
      position = team.scan(position, total);
    }
    each_fetched(solo, own, count_of, [&](int state, int arcs) {
      if (arcs == 0) return;
      number[state] = int(position / kState), first_arc[state] = int(position % kState);
      position += kState + arcs;
    });
    if constexpr (Team::size == 1) total = position;
    return {int(total / kState), int(total % kState)};
  }
};
REGISTER(MeasureLattice<WideTeam>);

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
              crew, arcs, first, [&](int arc, int&) { return at.slack(forward, at.onward(trellis, arc)) <= at.beam; },
              [&](int arc, int, int position) {
                dests[position] = next_layer + at.next(trellis.number)[batch.graphs.dests[arc]];
                arc_map[position] = arc;
              });
        });
  }
};
REGISTER(FillLattice);

}  // namespace fsa

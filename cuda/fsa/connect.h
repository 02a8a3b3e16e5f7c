#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Marks the states that the start state reaches, breadth first, in O(states + arcs).
// Given the reversed batch and `from_final`, marks those that reach the final state.
struct Reach {
  Graphs graphs;
  int from_final;
  Span<int> queue;  // [state] scratch
  Span<int> reached;  // [state] zero on entry

  KERNEL void operator()(Team& team) const {
    SHARED(int, found);
    const Graph graph = graphs[team.index];
    if (graph.num_states() == 0) return;
    const Span<int> states = graph.own(queue), seen = graph.own(reached);
    Waves waves(team, found);
    const auto visit = [&](int state) {
      if (!atomic_load(seen[state]) && atomic_compare_swap(seen[state], 0, 1) == 0) states[waves.add()] = state;
    };
    if (team.rank == 0) visit(from_final ? graph.final_state() : 0);
    while (waves.next(team)) {
      const Range wave = waves.wave;
      each_arc(
          team, wave.size(), [&](int i) { return graph.arcs(states[wave.begin + i]); },
          [&](Range, int arc) { visit(graphs.dests[arc]); });
    }
  }
};
REGISTER(Reach);

}  // namespace fsa

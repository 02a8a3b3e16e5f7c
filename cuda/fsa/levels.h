#pragma once

#include "fsa/graphs.h"
#include "team/warp.h"

namespace fsa {

// Orders the states of each automaton in levels, so that every arc but a self-loop leads to a later
// level (Kahn's algorithm, in O(states + arcs)). The order within a level depends on the workers.
// States on or after a cycle are left out, with a level of -1.
struct FindLevels {
  Graphs graphs;
  Span<int> waiting;  // [state] scratch, zero on entry: entering arcs not yet passed
  Span<int> level_of;  // [state] -1 on entry
  Span<int> order;  // [fsa][position] -> state
  Span<int> level_ends;  // [fsa][level] -> position; an automaton has room for a level per state
  Span<int> num_levels;  // [fsa]
  Span<int> cycles;  // [fsa] the kinds that it has, as bits

  enum Cycle { kSelfLoop = 1, kLonger = 2 };

  KERNEL void operator()(Team& team) const {
    SHARED(int, found);
    const Graph graph = graphs[team.index];
    const Span<int> pending = graph.own(waiting), queue = graph.own(order), levels = graph.own(level_of);
    int kinds = 0;
    each_arc(team, graph.num_states(), [&](int state) { return leaving(graph, state); }, [&](Leaving from, int arc) {
      if (graphs.dests[arc] == from.state) kinds |= kSelfLoop;
      else atomic_add(pending[graphs.dests[arc]], 1);
    });
    Waves waves(team, found);
    int level = 0;
    const auto release = [&](int state) {
      queue[waves.add()] = state;
      levels[state] = level;
    };
    EACH(state, graph.num_states()) if (pending[state] == 0) release(int(state));
    while (waves.next(team)) {
      const Range wave = waves.wave;
      if (team.rank == 0) graph.own(level_ends)[level] = wave.end;
      ++level;
      each_arc(
          team, wave.size(), [&](int i) { return leaving(graph, queue[wave.begin + i]); },
          [&](Leaving from, int arc) {
            const int dest = graphs.dests[arc];
            if (dest != from.state && atomic_add(pending[dest], -1) == 1) release(dest);
          });
    }
    kinds = team.reduce(kinds, BitOr());
    if (team.rank == 0) {
      num_levels[team.index] = level;
      cycles[team.index] = kinds | (waves.wave.end < graph.num_states() ? kLonger : 0);
    }
  }
};
REGISTER(FindLevels);

// The same for lattices over frames, in O(states): their layers are their levels, and are numbered in order.
struct LevelsOfLayers {
  Span<const int> step_splits;  // [fsa + 1]; a lattice has one more layer than it has steps
  Span<const int> layer_splits;  // [layer + 1] -> state
  Span<int> level_of;
  Span<int> order;
  Span<int> level_ends;
  Span<int> num_levels;

  KERNEL void operator()(Team& team) const {
    const int64 fsa = team.index;
    const Span<const int> layers = layer_splits.slice(step_splits[fsa] + fsa, step_splits[fsa + 1] + fsa + 2);
    const int first = layers[0], count = layers[layers.size() - 1] > first ? int(layers.size() - 1) : 0;
    if (team.rank == 0) num_levels[fsa] = count;
    const Warp warp(team);
    for (int64 level = warp.index; level < count; level += Warp::count) {
      const Range states{layers[level], layers[level + 1]};
      if (warp.rank == 0) level_ends[first + level] = states.end - first;
      EACH_IN(warp, state, states.begin, states.end) level_of[state] = int(level), order[state] = int(state - first);
    }
  }
};
REGISTER(LevelsOfLayers);

}  // namespace fsa

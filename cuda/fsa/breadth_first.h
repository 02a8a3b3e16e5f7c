#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Numbers states as a search with a queue would: in the order of the first arc that enters each, where arcs are
// in the new order of their sources. The final state stays last, and the start must reach all the others.
// One team takes one automaton, a wave of states at a time, in O(states + arcs).
struct BreadthFirst {
  Span<const int> state_splits;  // [fsa + 1]
  Span<const int> arc_splits;  // [old state + 1]
  Span<const int> dests;  // [old arc]
  Span<int> first_entering;  // [old state] scratch: the lowest new arc that enters it
  Span<int> first_leaving;  // [new state] scratch, for those that have arcs
  Span<int> new_numbers;  // [old state] scratch
  Span<int> old_states;  // [new state], both numbered across the batch
  Span<int> arc_map;  // [new arc] -> old arc
  Span<int> new_dests;  // [new arc]

  struct Leaving {
    int begin, end, state;  // Old arcs, and their new source.
  };

  KERNEL Leaving leaving(int state) const {
    return {arc_splits[old_states[state]], arc_splits[old_states[state] + 1], state};
  }

  KERNEL void operator()(Team& team) const {
    const int start = state_splits[team.index], last = state_splits[team.index + 1] - 1;
    if (last < start) return;
    const Range all_arcs{arc_splits[start], arc_splits[last]};
    EACH_IN(team, state, start, last + 1) {
      const bool stays = state == start || state == last;
      first_entering[state] = stays ? -1 : all_arcs.end;
      if (stays) old_states[state] = state, new_numbers[state] = state - start;
    }
    team.sync();  // The first wave reads these.
    Range wave{start, start + 1}, arcs{all_arcs.begin, all_arcs.begin};
    while (wave.size() > 0) {
      arcs.begin = arcs.end;
      arcs.end = pack<int>(
          team, wave, arcs.begin, [&](int state, int&) { return leaving(state).end - leaving(state).begin; },
          [&](int state, int, int position) { first_leaving[state] = position; });
      each_arc(
          team, wave.size(), [&](int i) { return leaving(wave.begin + i); },
          [&](const Leaving& from, int arc) {
            const int position = first_leaving[from.state] + (arc - from.begin);
            arc_map[position] = arc;
            atomic_min(first_entering[start + dests[arc]], position);
          });
      wave.begin = wave.end;
      wave.end = pack<int>(
          team, arcs, wave.begin,
          [&](int arc, int& dest) { return first_entering[dest = start + dests[arc_map[arc]]] == arc; },
          [&](int, int dest, int state) { old_states[state] = dest, new_numbers[dest] = state - start; });
    }
    EACH_IN(team, arc, all_arcs.begin, all_arcs.end) new_dests[arc] = new_numbers[start + dests[arc_map[arc]]];
  }
};
REGISTER(BreadthFirst);

}  // namespace fsa

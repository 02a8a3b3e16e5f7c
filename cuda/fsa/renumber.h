#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Rebuilds a batch from the states in `old_states`, keeping the arcs between them in their order.
// It runs twice: to count each new state's arcs, and then to fill them in.
struct Renumber {
  Span<const int> arc_splits;  // [old state + 1]
  Span<const int> dests;  // [old arc]
  Span<const int> old_states;  // [new state]
  Span<const int> old_starts;  // [new state] -> the old number of its automaton's start
  Span<const int> new_numbers;  // [old state] -> its number within the new automaton, or -1
  int filling;
  Span<int> slots;  // [new state] its arc count when counting, its first arc when filling
  Span<int> new_dests;  // [new arc]
  Span<int> arc_map;  // [new arc] -> old arc

  KERNEL void operator()(Team& team) const {
    const int64 begin = share_begin(team, team.index, old_states.size());
    each_range(
        team, share_begin(team, team.index + 1, old_states.size()) - begin,
        [&](int64 i) { return Range{arc_splits[old_states[begin + i]], arc_splits[old_states[begin + i] + 1]}; },
        [&](auto& crew, int64 i, Range arcs) {
          const int start = old_starts[begin + i];
          const int end = pack<int>(
              crew, arcs, filling ? slots[begin + i] : 0,
              [&](int arc, int& dest) { return (dest = new_numbers[start + dests[arc]]) >= 0; },
              [&](int arc, int dest, int position) {
                if (!filling) return;
                new_dests[position] = dest;
                arc_map[position] = arc;
              });
          if (!filling && crew.rank == 0) slots[begin + i] = end;
        });
  }
};
REGISTER(Renumber);

}  // namespace fsa

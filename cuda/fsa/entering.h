#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Groups the arcs of each automaton by destination, with a counting sort in O(states + arcs).
// Their order within a group depends on the workers, so no result may depend on it.
struct GroupEntering {
  Graphs graphs;
  Span<int> ends;  // [state] zero on entry; on return, where the state's group ends
  Span<int> arcs;  // [position]
  Span<int> sources;  // [position]

  KERNEL void operator()(Team& team) const {
    const Graph graph = graphs[team.index];
    const Span<int> cursor = graph.own(ends);
    const Range all = graph.all_arcs();
    EACH_IN(team, arc, all.begin, all.end) atomic_add(cursor[graphs.dests[arc]], 1);
    team.sync();
    int position = all.begin;
    for (int64 base = 0; base < graph.num_states(); base += Team::size) {
      const int64 state = base + team.rank;
      int total;
      const int before = team.scan(state < graph.num_states() ? cursor[state] : 0, total);
      if (state < graph.num_states()) cursor[state] = position + before;
      position += total;
    }
    team.sync();  // Counts have become cursors.
    each_arc(team, graph.num_states(), [&](int state) { return leaving(graph, state); }, [&](Leaving from, int arc) {
      const int slot = atomic_add(cursor[graphs.dests[arc]], 1);
      arcs[slot] = arc;
      sources[slot] = from.state;
    });
  }
};
REGISTER(GroupEntering);

}  // namespace fsa

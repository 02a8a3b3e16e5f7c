#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Finds the property bits that each automaton lacks, its largest label and its sizes, in O(states + arcs).
// Destinations must be in range. The bits have k2's values.
struct Properties {
  Graphs graphs;
  Span<const int> labels;
  Span<int> scratch;  // [2][state], zero on entry
  Span<int> found;  // [5][fsa] the bits it lacks, its largest label, its states, its arcs, and its *odd* arcs

  enum PropertyBit {
    kValid = 1, kNonempty = 2, kTopSorted = 4, kAcyclic = 8, kArcSorted = 16,
    kDeterministic = 32, kEpsilonFree = 64, kAccessible = 128, kCoaccessible = 256,
  };

  KERNEL void operator()(Team& team) const {
    const Graph graph = graphs[team.index];
    const Span<int> entered = graph.own(scratch), first_labels = graph.own(scratch.row(1, scratch.size() / 2));
    const int final_state = graph.final_state();
    int lacks = graph.num_states() == 0 ? kNonempty : 0, max_label = -1, num_odd = 0;
    each_arc(team, graph.num_states(), [&](int state) { return leaving(graph, state); }, [&](Leaving from, int arc) {
      const int dest = graphs.dests[arc], label = labels[arc];
      max_label = larger(max_label, label);
      if ((label == -1) != (dest == final_state) || label < -1) lacks |= kValid;
      if (dest < from.state) lacks |= kTopSorted;
      if (dest <= from.state) lacks |= kAcyclic;
      if (label == 0) lacks |= kEpsilonFree;
      if (dest != from.state) atomic_store(entered[dest], 1);
      // An arc is odd if the first to enter its destination has another label.
      const int mark = int(unsigned(label) + 2), first = atomic_compare_swap(first_labels[dest], 0, mark);
      num_odd += first != 0 && first != mark;
      if (arc == from.begin) return;
      const unsigned previous = labels[arc - 1];
      if (unsigned(label) <= previous) lacks |= kDeterministic;
      if (unsigned(label) < previous || (unsigned(label) == previous && dest < graphs.dests[arc - 1]))
        lacks |= kArcSorted;
    });
    EACH(state, graph.num_states()) {
      if (state != 0 && !entered[state]) lacks |= kAccessible;
      const Range arcs = graph.arcs(state);
      int arc = arcs.begin;
      while (arc < arcs.end && graphs.dests[arc] == state) ++arc;
      if (state != final_state && arc == arcs.end) lacks |= kCoaccessible;
    }
    lacks = team.reduce(lacks, BitOr());
    max_label = team.reduce(max_label, Max());
    const int results[] = {lacks, max_label, graph.num_states(), graph.all_arcs().size(), team.reduce(num_odd, Plus())};
    for (int i = 0; i < 5 && team.rank == 0; ++i) found[int64(i) * team.count + team.index] = results[i];
  }
};
REGISTER(Properties);

}  // namespace fsa

// How kernels see automata. States and arcs are numbered across the batch, except that a
// destination, or any other state stored per arc, is numbered within its automaton.
#pragma once

#include "team/share.h"

namespace fsa {

// The states of one automaton, each with a range of arcs.
struct Graph {
  Span<const int> splits;  // [state + 1]
  int first_state;

  KERNEL int num_states() const { return int(splits.size() - 1); }
  KERNEL int final_state() const { return num_states() - 1; }
  KERNEL Range arcs(int64 state) const { return {splits[state], splits[state + 1]}; }
  KERNEL Range all_arcs() const { return {splits[0], splits[num_states()]}; }
  // This automaton's part of an array with one entry per state of the batch.
  template <class T>
  KERNEL Span<T> own(Span<T> per_state) const { return per_state.slice(first_state, first_state + num_states()); }
};

// A batch, with arcs grouped by source. In a reversed batch they are grouped by destination, and
// `dests` holds their sources.
struct Graphs {
  Span<const int> state_splits;  // [fsa + 1]
  Span<const int> arc_splits;  // [state + 1]
  Span<const int> dests;  // [arc]

  KERNEL Graph operator[](int64 fsa) const {
    return {arc_splits.slice(state_splits[fsa], int64(state_splits[fsa + 1]) + 1), state_splits[fsa]};
  }
};

// A state and its leaving arcs, for `each_arc`.
struct Leaving {
  int begin, end, state;
};

KERNEL Leaving leaving(const Graph& graph, int state) { return {graph.splits[state], graph.splits[state + 1], state}; }

// Those of a state's `arcs` that have a label. They must be sorted as unsigned, so that the final ones come last.
KERNEL Range labelled(Span<const int> labels, Range arcs, int label) {
  int begin = arcs.begin;
  for (int size = arcs.size(); size > 1; size -= size / 2)
    begin += unsigned(labels[begin + size / 2 - 1]) < unsigned(label) ? size / 2 : 0;
  int end = begin;
  while (end < arcs.end && labels[end] == label) ++end;
  return {begin, end};
}

}  // namespace fsa

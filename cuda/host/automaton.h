// The input and the output of graph construction.
#pragma once

#include "host/buffer.h"

namespace fsa::host {

// One valid automaton of a batch. Arcs are numbered across the batch, and states within the automaton.
struct Automaton {
  int num_states;
  const int* splits;  // [state + 1]
  const int* dests;
  const int* labels;
  const double* scores;  // Null for an algorithm that needs none.

  int final_state() const { return num_states - 1; }
  int begin(int state) const { return splits[state]; }
  int end(int state) const { return splits[state + 1]; }
};

// Builds a batch state by state. An arc labelled -1 leads to the final state, which comes last.
struct Builder {
  Buffer<int> state_splits, arc_splits, dests, labels;

  Builder() {
    state_splits.push(0);
    arc_splits.push(0);
  }

  void add_arc(int dest, int label) {
    dests.push(dest);
    labels.push(label);
  }
  void end_state() {
    interruption_point();
    arc_splits.push(dests.size());
  }

  void end_automaton() {
    const int first_state = state_splits[state_splits.size() - 1];
    const int final_state = arc_splits.size() - 1 - first_state;
    if (final_state > 0) {
      for (int arc = arc_splits[first_state]; arc < dests.size(); ++arc)
        if (labels[arc] == -1) dests[arc] = final_state;
      end_state();
    }
    state_splits.push(arc_splits.size() - 1);
  }
};

}  // namespace fsa::host

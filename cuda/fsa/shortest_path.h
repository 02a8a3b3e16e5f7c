#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Follows the best entering arcs back from each final state. One worker takes one automaton.
struct TraceBack {
  Span<const int> state_splits;
  Span<const int> sources;  // [arc] -> state, numbered across the batch
  Span<const int> best_arcs;  // [state]
  Span<int> paths;  // [state] an automaton's path ends where its states end
  Span<int> lengths;  // [fsa]

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(fsa, lengths.size()) {
      const int start = state_splits[fsa], end = state_splits[fsa + 1];
      int length = 0;
      for (int state = end - 1; state > start && best_arcs[state] >= 0; state = sources[best_arcs[state]])
        paths[end - ++length] = best_arcs[state];
      lengths[fsa] = length;
    }
  }
};
REGISTER(TraceBack);

}  // namespace fsa

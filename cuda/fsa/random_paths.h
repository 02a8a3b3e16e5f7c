#pragma once

#include "fsa/graphs.h"

namespace fsa {

// Takes paths at evenly spaced quantiles, as an arithmetic decoder would: each state's arcs divide [0, 1)
// among them, and a path's point is stretched back to that interval after every choice.
// It runs twice: to count each path's arcs, and then to fill them in. One worker takes one path.
struct QuantilePaths {
  Graphs graphs;  // Acyclic.
  Span<const double> reach;  // [arc] the running sum, within its state, of the probability of taking each arc
  Span<const int> fsas;  // Those that have a path.
  int num_paths;  // For each of them.
  int filling;
  Span<int> slots;  // [path] its arc count when counting, its first position when filling
  Span<int> arcs;  // [position]

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(path, fsas.size() * num_paths) {
      const Graph graph = graphs[fsas[path / num_paths]];
      double point = (path % num_paths + 0.5) / num_paths;
      int length = 0;
      for (Range leaving = graph.arcs(0); leaving.size(); ++length) {
        // Rounding may have left the point at or past the end of the last interval.
        point = smaller(point, reach[leaving.end - 1] * (1 - 1e-15));
        const int arc = first_where(leaving.begin, leaving.end - 1, [&](int i) { return reach[i] > point; });
        const double below = arc > leaving.begin ? reach[arc - 1] : 0;
        point = (point - below) / (reach[arc] - below);
        if (filling) arcs[slots[path] + length] = arc;
        leaving = graph.arcs(graphs.dests[arc]);
      }
      if (!filling) slots[path] = length;
    }
  }
};
REGISTER(QuantilePaths);

}  // namespace fsa

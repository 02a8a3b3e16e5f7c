#pragma once

#include "losses/transducer_nodes.h"

namespace fsa {

// For each frame, the first s of the `width` consecutive nodes that hold the most occupancy; of a tie, the lowest.
// That is the occupancy of their blanks, less that of the symbol that enters them from below. The older
// measure, `by_both_arcs`, is the occupancy of all the arcs that leave them. Padding counts as zeros.
template <class Real>
struct BestWindows {
  GridLayout grid;
  Span<const Boundary> boundaries;
  Span<const Real> px_grad;
  Span<const Real> py_grad;
  int width;
  int by_both_arcs;
  Span<int64> starts;  // [utterance][frame]

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(frame, starts.size()) {
      const int utterance = int(frame / grid.frames), t = int(frame % grid.frames);
      const Boundary box = boundaries[utterance];
      const auto emit = [&](int s) {
        return box.s_begin <= s && s < box.s_end ? px_grad[grid.arcs(utterance, box, s, t).emit] : 0;
      };
      const auto blank = [&](int s) { return box.s_begin <= s ? py_grad[grid.arcs(utterance, box, s, t).blank] : 0; };
      const bool is_inside = box.t_begin <= t && t < box.t_end;
      const int last = is_inside ? int(smaller<int64>(box.s_end + 1, grid.symbols + 1 - width)) : -1;
      int best_start = 0;
      Real best = -infinity();
      for (int start = 0; start <= last; ++start) {
        Real held = 0;
        for (int s = start; s < smaller(start + width, box.s_end + 1); ++s)
          held += by_both_arcs ? emit(s) + blank(s) : blank(s);
        if (!by_both_arcs) held -= emit(start - 1);
        if (held > best) best = held, best_start = start;
      }
      starts[frame] = best_start;
    }
  }
};
REGISTER(BestWindows<float>);
REGISTER(BestWindows<double>);

}  // namespace fsa

// A transducer's lattice has a node (s, t) for having emitted s symbols by frame t. Two arcs leave it:
// `emit`, for symbol s, and `blank`, which goes to (s, t + 1). A layout says where their scores lie.
#pragma once

#include "team/team.h"

namespace fsa {

// A row of k2's `boundary`: an utterance's paths go from (s_begin, t_begin) to (s_end, t_end).
struct Boundary {
  int s_begin;
  int t_begin;
  int s_end;
  int t_end;
};

// The indexes of a node's arcs, or -1 for one that it lacks.
struct NodeArcs {
  int64 emit, blank;
};

// k2's px, [utterance][symbol][emit frame], and py, [utterance][symbol + 1][frame].
struct GridLayout {
  int64 symbols;
  int64 frames;
  int64 emit_frames;

  KERNEL NodeArcs arcs(int utterance, const Boundary& box, int s, int t) const {
    const bool emits = s < box.s_end && t < box.t_end + (emit_frames - frames);
    return {emits ? (utterance * symbols + s) * emit_frames + t : -1,
            t < box.t_end ? (utterance * (symbols + 1) + s) * frames + t : -1};
  }
};

// Both kinds of arc as [utterance][frame][slot], where the slots are `width` consecutive values of s.
struct BandLayout {
  Span<const int> starts;  // [utterance][frame] -> the s of slot 0
  int64 frames;
  int64 width;

  KERNEL NodeArcs arcs(int utterance, const Boundary& box, int s, int t) const {
    if (t >= box.t_end) return {-1, -1};
    const int64 frame = utterance * frames + t, slot = s - starts[frame];
    if (slot < 0 || slot >= width) return {-1, -1};
    return {s < box.s_end ? frame * width + slot : -1, frame * width + slot};
  }
};

}  // namespace fsa

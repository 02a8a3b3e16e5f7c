#pragma once

#include "team/team.h"

namespace fsa {

// Marks each frame that is in the depth of a pause: it and the `margin` frames on either side are sure blanks, in which
// the blank leads every other class by `lead`. A worker takes a block of `margin` frames, all of which must be sure if
// any is to be marked, so speech costs a few frames a block.
template <class Real>
struct FindPauses {
  Span<const Real> log_probs;  // [row][class]
  int64 num_classes;
  int blank;
  double lead;
  int margin;
  int is_open_ended;  // Whether the frames after an utterance's last count as sure.
  Span<const int> first_rows;  // [utterance]
  Span<const int> step_splits;  // [utterance + 1] a step for each frame, and one more
  Span<uint8> marks;  // [step] zero on entry

  KERNEL void operator()(Team& team) const {
    const int first_step = step_splits[team.index], num_frames = step_splits[team.index + 1] - first_step - 1;
    const auto is_sure = [&](int64 t) {
      if (t < 0 || t >= num_frames) return t >= 0 && is_open_ended;
      const Span<const Real> row = log_probs.row(first_rows[team.index] + t, num_classes);
      const Real ceiling = row[blank] - Real(lead);
      int below = 0;
      for (int64 i = 0; i < num_classes; ++i) below += row[i] < ceiling;
      return below == num_classes - 1 && row[blank] < infinity();
    };
    EACH(block, (int64(num_frames) + margin - 1) / margin) {
      const int64 begin = block * margin, end = begin + margin;
      int64 first = begin, last = begin;  // The sure frames are [first, last).
      while (last < end + margin && is_sure(last)) ++last;
      if (last < end) continue;
      while (first > begin - margin && is_sure(first - 1)) --first;
      for (int64 t = first + margin; t < smaller<int64>(last - margin, num_frames); ++t) marks[first_step + t] = 1;
    }
  }
};
REGISTER(FindPauses<float>);
REGISTER(FindPauses<double>);

}  // namespace fsa

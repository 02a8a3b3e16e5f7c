// CTC forced alignment: a beam search, whose result is then proved or checked.
//
// The proof: scores only fall, so a sweep that drops what is below a floor keeps every path that ends
// above it. Its work is frames x the depth of the floor, which is quadratic, though with a small factor.
//
// The checks take linear time. A long utterance's path is accepted if the beam was so wide that a better
// path would have to avoid it for `lookahead` frames on end, and if every such stretch of it agrees with
// the network, as a path that has lost its place does not.
#pragma once

#include "fsa/align_sweep.h"

namespace fsa {

template <class Real>
struct Align {
  TranscriptNodes nodes;
  Span<const Real> log_probs;  // [row][class]
  Span<const Real> tops;  // [row] its largest entry, which is finite in every utterance's rows
  int64 num_classes;
  int blank;
  double first_beam;
  int always_proved;  // Utterances of up to this many frames get a proof, whatever the beam search finds.
  int lookahead;  // In frames, and at least 2.
  Span<const int> first_rows;  // [utterance]
  Span<const int> frame_splits;  // [utterance + 1]
  Span<const int> intervals;  // [utterance] frames between checkpoints
  Span<const int> longest_steps;  // [utterance] the most nodes that a path advances in a frame
  Span<const int64> cell_splits;  // [utterance + 1]
  Span<const int64> bound_splits;  // [utterance + 1]
  Span<double> cells;
  Span<int> bounds;
  Span<double> peaks;  // [utterance][frame]
  Span<double> path_scores;  // [utterance][frame]
  Span<int> path;  // [utterance][frame] the node whose token it reads; 0 for a blank
  Span<int> found;  // [utterance] whether it has a path

  KERNEL void operator()(Team& team) const {
    const int i = team.index, begin = frame_splits[i], end = frame_splits[i + 1];
    const int64 first = first_rows[i], last = first + (end - begin);
    const Sweeper<Real> sweeper{team, nodes, nodes.splits[i], nodes.splits[i + 1] - 1, blank, end - begin,
                                intervals[i], longest_steps[i], num_classes,
                                log_probs.slice(first * num_classes, last * num_classes), tops.slice(first, last),
                                cells.slice(cell_splits[i], cell_splits[i + 1]),
                                bounds.slice(bound_splits[i], bound_splits[i + 1]), peaks.slice(begin, end),
                                path_scores.slice(begin, end), path.slice(begin, end)};
    const bool has_path = search(team, sweeper);
    if (team.rank == 0) found[i] = has_path;
  }

  // Fills in the path, if there is one.
  KERNEL bool search(Team& team, const Sweeper<Real>& sweeper) const {
    constexpr int kMostWidening = 128;
    Place place;
    double beam = first_beam;
    for (;;) {
      place = sweeper.sweep(-infinity(), beam);
      if (place.score >= -beam || sweeper.num_frames <= always_proved) break;
      double needed = infinity();
      if (place.score > -infinity()) {
        sweeper.trace(place);
        needed = needed_beam(team, sweeper);
        if (needed <= beam && agrees_throughout(team, sweeper)) return true;
      }
      const double wider = smaller(1.25 * larger(needed, beam), 8 * beam);
      if (needed <= beam || wider > kMostWidening * first_beam) break;
      beam = wider;
    }
    // No score is above 0, so a beam drops nothing above -beam.
    if (place.score < -beam) place = proved(sweeper, place.score);
    if (place.score == -infinity()) return false;
    sweeper.trace(place);
    return true;
  }

  // The beam that keeps every path which beats the traced one by leaving it for at most `lookahead` frames.
  KERNEL double needed_beam(Team& team, const Sweeper<Real>& sweeper) const {
    double needed = 0;
    EACH(i, sweeper.num_frames / sweeper.kTrimEvery) {
      const int64 t = (i + 1) * sweeper.kTrimEvery - 1, later = smaller<int64>(t + lookahead, sweeper.num_frames - 1);
      needed = larger(needed, sweeper.peaks[t] - sweeper.path_scores[later]);
    }
    return team.reduce(needed, Max());
  }

  // Whether in each half of a lookahead, the frames where the traced path reads a token that is the network's
  // first choice clearly outnumber twice those where it reads anything but the first choice.
  KERNEL bool agrees_throughout(Team& team, const Sweeper<Real>& sweeper) const {
    const int size = smaller(lookahead / 2, sweeper.num_frames);
    for (int64 begin = 0; begin < sweeper.num_frames; begin += size) {
      const int64 end = smaller<int64>(begin + size, sweeper.num_frames);
      int lead = 0;
      EACH_IN(team, t, end - size, end) {
        const int label = nodes.labels[sweeper.path[t]];
        lead += sweeper.log_probs[t * num_classes + label] == sweeper.tops[t] ? int(label != blank) : -2;
      }
      if (team.reduce(lead, Plus()) <= size / 100) return false;
    }
    return true;
  }

  // Where the best path ends, given the score of some path, or -inf. If the beam lost its way, that score is
  // far too deep a floor, so higher ones come first: those that fail do so early.
  KERNEL Place proved(const Sweeper<Real>& sweeper, double known) const {
    constexpr int kMostTries = 7;
    double floor = known > -infinity() ? smaller(known / 64, -4 * first_beam) : -16 * first_beam;
    for (int tries = 0;; ++tries, floor *= 4) {
      const bool is_last = tries == kMostTries || floor <= known;
      const Place place = sweeper.sweep(is_last ? known : floor, infinity());
      if (is_last || place.score >= floor) return place;
    }
  }
};
REGISTER_SIMD(Align<float>);
REGISTER_SIMD(Align<double>);

}  // namespace fsa

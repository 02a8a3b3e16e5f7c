// How wide a beam search is at each step: the rules of docs/automata.md, which depend only on the steps before.
#pragma once

#include "team/team.h"

namespace fsa {

struct Beams {
  double search_beam;
  double output_beam;
  int min_active;
  int max_active;
  int allow_partial;
};

// What the rules remember of earlier steps; all zeros is the start.
struct Steering {
  float widening;  // Added to the search beam.
  float narrowing;  // The fraction of the inner beam that is taken away.
  int leader;  // The lowest of the best states of the last layer.
  int steps_led;  // For how many steps it has been that, up to kPauseSteps.
};

// What a step keeps. Each field overrules those above it, and only the last separates states that tie.
struct Limits {
  float beam;  // The states this close to the best,
  int min_active;  // but at least so many,
  int max_active;  // and at most so many,
  float inner_beam;  // though all that are this close,
  int ceiling;  // and never more than this.
};

// What a step found, for the next.
struct StepReport {
  bool too_few;  // It kept states outside the beam.
  bool too_many;  // The inner beam held more than its `max_active`.
  int leader;
};

// How much wider the search is as an utterance ends.
struct Closing {
  int most_states;  // The bound on `min_active` in the closing frames.
  float last_beam;  // Of the last frame, and of the final arcs.
};

struct SearchRules {
  static constexpr int kClosingFrames = 5;

  Beams beams;
  Closing closing;

  // For the step after which `frames_left - 1` frames remain, if the last step's leader `still_leads` or not.
  KERNEL Limits limits(const Steering& steering, int frames_left, bool still_leads) const {
    // Speech may stop in the middle of a word, when the paths that can end are not the leading ones.
    if (frames_left <= 1) return {closing.last_beam, 0, kMaxInt, 0.0f, kMaxInt};
    const int to_close = frames_left <= kClosingFrames ? smaller(beams.max_active / 2, closing.most_states) : 0;
    const int min_active = larger(beams.min_active, to_close);
    // In a pause every state waits on a self-loop, so nothing else would thin them out.
    const int in_pause = larger(larger(beams.max_active / kPauseDivisor, kLeastPauseStates), min_active);
    const int max_active = is_pause(steering, still_leads) ? smaller(in_pause, beams.max_active) : beams.max_active;
    const int64 spare = smaller<int64>(int64(kSparePerState) * beams.max_active, kMaxSpareStates);
    const int ceiling = int(smaller<int64>(beams.max_active + spare, kMaxInt));
    const float beam = search_beam() + steering.widening;
    const float inner_beam = smaller(beam, float(kMaxInnerBeam)) * (1 - steering.narrowing);
    return {beam, min_active, max_active, inner_beam, ceiling};
  }

  KERNEL Steering after(const Steering& old, const StepReport& step) const {
    // The states that `min_active` saved would be lost as soon as there were others, if the beam did not widen.
    const float wider = smaller(kGrowth * (search_beam() + old.widening) - search_beam(), search_beam());
    const float narrower = 1 - kDecay * (1 - old.narrowing);
    const bool still_leads = step.leader == old.leader;
    const float recovered = is_pause(old, still_leads) ? old.narrowing : kDecay * old.narrowing;
    return {step.too_few ? wider : kDecay * old.widening, step.too_many ? narrower : recovered, step.leader,
            still_leads ? smaller(old.steps_led + 1, int(kPauseSteps)) : 0};
  }

 private:
  static constexpr int kPauseSteps = 50, kPauseDivisor = 32, kLeastPauseStates = 256;
  static constexpr int kSparePerState = 63, kMaxSpareStates = 50000;
  static constexpr float kMaxInnerBeam = 10.0f, kGrowth = 1.25f, kDecay = 0.8f;

  static KERNEL bool is_pause(const Steering& steering, bool still_leads) {
    return still_leads && steering.steps_led >= kPauseSteps;
  }
  KERNEL float search_beam() const { return float(beams.search_beam); }
};

}  // namespace fsa

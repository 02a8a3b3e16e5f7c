// A language model, as kernels see it. It is a struct of spans and integers, so that it can be a kernel's argument,
// with:
//
//   State                  a history; a plain value, which can be kept in a Span
//   begin(), empty()       the states after <s> and after nothing
//   advance(state, word)   -> Advanced<State>: the word's natural-log probability by true back-off, and the next state
//   unigram(word)          its probability after nothing
//   has(word), num_words   whether a number is a word, and how many are
//   id(state)              a uint64 that is equal for equal states, and for no others
//
// A word is a position in the model's vocabulary. Any other number, such as -1, is a word that the model lacks: it pays
// for backing off to the empty history, and no more.
//
// A model may come from a damaged file that was never read whole, so these clamp whatever they load: the result may
// then be wrong, but no access strays, no loop runs on, and no score is NaN or +inf.
#pragma once

#include "team/team.h"

namespace fsa {

template <class State>
struct Advanced {
  float score;
  State state;  // The shortest history that predicts the same.
};

constexpr float kLargestLog = 1e21f;  // So that no sum along a path overflows.

KERNEL float sound_score(float score) { return score <= kLargestLog ? score : -infinity(); }

// Python holds states as int32 tensors, [state][field]. A GPU would do a memcpy to or from those byte by byte.
template <class State>
struct StateFields {
  static constexpr int kCount = sizeof(State) / sizeof(int);
  int all[kCount];
};

template <class State>
KERNEL State load_state(Span<const int> states, int64 i) {
  StateFields<State> fields;
  for (int k = 0; k < fields.kCount; ++k) fields.all[k] = states[i * fields.kCount + k];
  return bit_cast<State>(fields);
}

template <class State>
KERNEL void store_state(Span<int> states, int64 i, const State& state) {
  const auto fields = bit_cast<StateFields<State>>(state);
  for (int k = 0; k < fields.kCount; ++k) states[i * fields.kCount + k] = fields.all[k];
}

}  // namespace fsa

// A language model, as kernels see it. It is a struct of spans and integers, so that it can be a kernel's argument, with:
//
//   State                  a history; a plain value, which can be kept in a Span
//   begin(), empty()       the states after <s> and after nothing
//   advance(state, word)   -> Advanced<State>: the word's natural-log probability by true back-off, and the next state
//   unigram(word)          its probability after nothing
//   id(state)              a uint64 that is equal for equal states, and for no others
//
// A word is a position in the model's vocabulary. A model may come from a damaged file that was never read whole, so
// these clamp whatever they load: the result may then be wrong, but no access strays and no loop runs on.
#pragma once

#include "team/team.h"

namespace fsa {

template <class State>
struct Advanced {
  float score;
  State state;  // The shortest history that predicts the same.
};

}  // namespace fsa

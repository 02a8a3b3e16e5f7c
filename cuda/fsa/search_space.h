// What a beam search asks of the space that it searches: a graph (graph_search.h), or a lexicon and a language model
// together (words/lm_search.h). A space is made for one utterance, and has:
//
//   num_states()                  a bound; every state is a number below it
//   closing(beams)                -> Closing
//   start(history)                the first state, whose place it writes
//   final_state()
//   expand(team, histogram, step, layer, reach) -> Listed
//                                 lists the arcs that arrive within `reach` of the best, and perhaps others, as far as
//                                 they fit. A barrier.
//   kListsExactly                 false if it leaves out some unlikely arcs in reach, so that `reach` changes results
//   claim(table, candidate, hash) the slot of its destination
//   state_of(key)                 the state that a slot's key stands for
//   keep(history, token, key)     writes the place of a token that the slot has become
//
// A state that needs more than one int is held whole as a *place*, and its number is then a hash of that.
#pragma once

#include "fsa/search_history.h"
#include "team/select.h"
#include "team/table.h"
#include "team/tally.h"

namespace fsa {

// An arc that may be kept.
struct Candidate {
  int source;  // Its token, within the layer.
  int arc;
  float score;
  int dest;  // Its state.
};

// An entry of the hash table that merges the candidates with one destination.
struct Slot {
  int key;
  float score;  // The best of its candidates.
};

// The last layer.
struct Frontier {
  Span<const Token> tokens;
  Span<const int> places;  // [token][field]
  int leader;  // The lowest of its best states, except in the first layer.
};

struct Listed {
  int count;  // Of the candidates, those that did not fit included.
  float best;  // NaN if any score is.
};

}  // namespace fsa

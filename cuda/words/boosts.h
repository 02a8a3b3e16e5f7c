// Automata that find boosted phrases in what a path reads, as Aho and Corasick's find strings. A symbol is a token, or
// the end of a word. An automaton's first state is between words, and its second within a word that begins no phrase.
#pragma once

#include "team/team.h"

namespace fsa {

// The symbol for the end of the word with this label. A spelled word's is 0.
KERNEL int end_of(int label) { return ~label; }

struct Boosts {
  Span<const int> starts;  // [utterance] the first state of its automaton; or one for all; or empty for no automata
  Span<const int> splits;  // [state + 1]
  Span<const int> symbols;  // [state][edge] ascending
  Span<const int> dests;  // [state][edge]
  Span<const int> fallbacks;  // [state] its longest suffix that is a state
  Span<const float> loans;  // [state] what a path holds of the bonuses of unfinished phrases
  Span<const float> bonuses;  // [state] of the phrases that end on entering it

  KERNEL int start(int utterance) const { return starts.size() ? starts[starts.size() > 1 ? utterance : 0] : 0; }
  KERNEL bool has_any(int utterance) const {
    return starts.size() && splits[start(utterance) + 1] > splits[start(utterance)];
  }

  // Moves `state` on, and adds what that gains. Returns whether the symbol is part of a phrase.
  KERNEL bool read(int start, int& state, int symbol, float& gain) const {
    if (starts.size() == 0) return false;
    const int outside = start + 1;
    int dest = -1;
    for (int from = state; from != outside && dest < 0; from = fallbacks[from]) {
      const int end = splits[from + 1];
      const int edge = first_where(splits[from], end, [&](int i) { return symbols[i] >= symbol; });
      if (edge < end && symbols[edge] == symbol) dest = dests[edge];
    }
    const int next = dest >= 0 ? dest : symbol < 0 ? start : outside;
    gain += bonuses[next] + (loans[next] - loans[state]);
    state = next;
    return dest >= 0;
  }

  KERNEL float loan(int state) const { return starts.size() ? loans[state] : 0; }
};

}  // namespace fsa

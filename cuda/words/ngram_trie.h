// A back-off model as a ragged trie. Node 0 is the empty history, node 1 + w is the unigram of word w, and each longer
// order follows, sorted by parent and then by word. The nodes before the highest order are the histories.
#pragma once

#include "words/model.h"

namespace fsa {

struct NgramTrie {
  Span<const int> splits;  // [history + 1] -> its first child. Unsigned.
  Span<const int> words;  // [node] -> its last word
  Span<const float> scores;  // [node]
  Span<const float> backoffs;  // [history]
  Span<const int> suffixes;  // [history] -> the state after its words but the first
  int order;
  int num_words;
  int start_word;  // <s>, or -1

  using State = int;  // A history.

  struct Children {
    int64 begin, end;
  };

  KERNEL State empty() const { return 0; }
  KERNEL State begin() const { return advance(0, start_word).state; }
  KERNEL uint64 id(State state) const { return unsigned(state); }
  KERNEL float unigram(int word) const { return has(word) ? sound_score(scores[1 + word]) : 0; }

  KERNEL Advanced<State> advance(State state, int word) const {
    float score = 0;
    bool is_scored = false;
    state = clamped(state);
    for (int length = order - 1; state && length > 0; --length, state = shorter(state)) {
      const int64 node = child(state, word);
      if (!is_scored) score += node ? scores[node] : backoffs[state];
      is_scored |= node != 0;
      // An n-gram of the highest order is no history, so the walk goes on to find its suffix.
      if (node && node < backoffs.size()) return {sound_score(score), state_of(State(node))};
    }
    if (!is_scored) score += unigram(word);
    return {sound_score(score), has(word) ? state_of(clamped(1 + word)) : 0};
  }

  // Visits, among the team, each word that does more after `state` than back off to its unigram. Some come twice.
  template <class Visit>
  KERNEL void each_follower(Team& team, State state, Visit visit) const {
    state = clamped(state);
    for (int length = order - 1; state && length > 0; --length, state = shorter(state)) {
      team.sync();  // So that no word is visited by two workers at once.
      const Children row = children(state);
      EACH_IN(team, node, row.begin, row.end) {
        if (has(words[node])) visit(words[node]);
      }
    }
  }

  KERNEL Children children(State state) const {
    const int64 end = smaller<int64>(unsigned(splits[state + 1]), words.size());
    return {smaller<int64>(unsigned(splits[state]), end), end};
  }

  // The node of a history and one more word, or 0.
  KERNEL int64 child(State state, int word) const {
    const Children row = children(state);
    int64 node = row.begin, size = row.end - row.begin;
    if (size == 0) return 0;
    for (; size > 1; size -= size / 2) node += words[node + size / 2] <= word ? size / 2 : 0;
    return words[node] == word ? node : 0;
  }

  KERNEL State shorter(State state) const { return clamped(suffixes[state]); }
  KERNEL State clamped(State state) const { return unsigned(state) < backoffs.size() ? state : 0; }
  KERNEL bool has(int word) const { return unsigned(word) < unsigned(num_words); }

  // A history that nothing extends, and that backs off for free, predicts what its suffix does.
  KERNEL State state_of(State history) const {
    return splits[history] == splits[history + 1] && backoffs[history] == 0 ? shorter(history) : history;
  }
};

}  // namespace fsa

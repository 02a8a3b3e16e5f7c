// The arrays of an NgramTrie, owned, and what is done to a whole trie.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "host/buffer.h"
#include "words/ngram_trie.h"

namespace fsa::host {

using Starts = std::vector<int64>;  // [length] -> its first node, from length 0, and then the number of nodes
using Progress = std::function<void(double)>;  // Told of each further share of the work that is done.

constexpr int kMaxOrder = 255;

template <class T>
using NodeArray = Buffer<T, unsigned>;

template <class T>
Span<const T> span_of(const NodeArray<T>& array) { return {array.data(), array.size()}; }

// Visits the histories of one length, each with its children.
template <class Visit>
void each_history(const NgramTrie& trie, const Starts& starts, int length, Visit visit) {
  for (int history = int(starts[length]); history < starts[length + 1]; ++history) {
    if (history % 1024 == 0) interruption_point();
    visit(history, trie.children(history));
  }
}

struct TrieArrays {
  NodeArray<int> splits, words, suffixes;
  NodeArray<float> scores, backoffs;
  Starts starts{0, 1};

  TrieArrays() { words.push(-1), scores.push(0); }

  NgramTrie trie() const {
    const int order = int(starts.size() - 2), num_words = order ? int(starts[2] - 1) : 0;
    return {span_of(splits), span_of(words), span_of(scores), span_of(backoffs),
            span_of(suffixes), order, num_words, -1};
  }

  // Before the nodes so far become histories.
  void check_room() const {
    if (starts.size() - 2 == kMaxOrder) throw std::invalid_argument("the order is over " + std::to_string(kMaxOrder));
    if (words.size() >= kMaxElements) throw std::invalid_argument("the model has 2^31 histories or more");
  }

  // A history's suffix is where its last word leads from its parent's suffix, which is shorter and so is linked.
  // A history whose score is NaN gets that of backing off.
  void link() {
    suffixes.truncate(0), suffixes.resize(backoffs.size(), 0);
    const NgramTrie model = trie();
    for (int length = 1; length < model.order - 1; ++length)
      each_history(model, starts, length, [&](int parent, NgramTrie::Children row) {
        for (int64 node = row.begin; node < row.end; ++node) {
          const Advanced<int> shorter = model.advance(suffixes[parent], words[node]);
          suffixes[node] = shorter.state;
          if (std::isnan(scores[node])) scores[node] = backoffs[parent] + shorter.score;
        }
      });
  }
};

// The kept nodes, unlinked. With each, its prefixes and its words' unigrams must be kept. Words are renumbered.
inline TrieArrays subset(const NgramTrie& trie, const Starts& starts, const std::vector<bool>& is_kept) {
  std::vector<int> new_words(trie.num_words);
  for (int word = 0, count = 0; word < trie.num_words; count += is_kept[1 + word++]) new_words[word] = count;
  TrieArrays kept;
  for (int length = 0; length < trie.order; ++length) {
    each_history(trie, starts, length, [&](int history, NgramTrie::Children row) {
      if (!is_kept[history]) return;
      kept.splits.push(kept.words.size()), kept.backoffs.push(trie.backoffs[history]);
      for (int64 node = row.begin; node < row.end; ++node)
        if (is_kept[node]) kept.words.push(new_words[trie.words[node]]), kept.scores.push(trie.scores[node]);
    });
    kept.starts.push_back(kept.words.size());
  }
  kept.splits.push(kept.words.size());
  return kept;
}

// Whether a trie whose arrays have the right sizes could have been built.
inline bool is_sound(const NgramTrie& trie, const Starts& starts) {
  for (int length = 0; length < trie.order; ++length) {
    if (trie.splits[starts[length]] != starts[length + 1]) return false;
    for (int64 node = starts[length]; node < starts[length + 1]; ++node) {
      if (node % 65536 == 0) interruption_point();
      const int64 begin = trie.splits[node], end = trie.splits[node + 1];
      if (begin > end || end > starts[length + 2] || !(trie.backoffs[node] <= kLargestLog)) return false;
      if (unsigned(trie.suffixes[node]) >= larger<int64>(starts[length], 1)) return false;
      for (int64 child = begin; child < end; ++child)
        if (!trie.has(trie.words[child]) || (child > begin && trie.words[child] <= trie.words[child - 1]) ||
            !(trie.scores[child] <= kLargestLog))
          return false;
    }
  }
  return trie.words[0] == -1 && trie.splits[starts[trie.order]] == starts.back();
}

}  // namespace fsa::host

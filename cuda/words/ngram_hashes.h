// A back-off model in the hash tables of a KenLM probing file, queried where they lie. An n-gram's key is a hash of its
// words from last to first, and each of its suffixes has an entry too. Weights are log10, and their signs hold flags.
#pragma once

#include "words/model.h"

namespace fsa {

struct NgramHashes {
  Span<const int> cells;  // The unigrams' weights, and then each order's buckets: a 64-bit key, and weights.
  Span<const int64> tables;  // [order - 2] -> its first cell, its buckets, and (2^64 - 1) / buckets, unsigned
  int order;
  int num_words;
  int num_weights;  // A probability, a back-off weight, and perhaps one more. The highest order has only the first.
  int max_probes;  // More than a sound table needs.
  int start_word;  // <s>, or -1

  static constexpr int kMaxOrder = 6;

  struct State {
    int length;
    int words[kMaxOrder - 1];  // Latest first. Past the length, these and the back-off weights are 0.
    float backoffs[kMaxOrder - 1];  // [length - 1]
  };

  KERNEL State empty() const { return {}; }
  KERNEL State begin() const { return advance(empty(), start_word).state; }
  KERNEL bool has(int word) const { return unsigned(word) < unsigned(num_words); }
  KERNEL float unigram(int word) const { return has(word) ? natural(probability(int64(word) * num_weights)) : 0; }

  KERNEL uint64 id(const State& state) const {
    uint64 hash = 0;
    for (int i = 0; i < kMaxOrder - 1; ++i)
      if (i < state.length) hash = extended(hash, state.words[i]);
    return hash;
  }

  // The loops have fixed bounds so that, unrolled, they keep a state in registers.
  KERNEL Advanced<State> advance(const State& state, int word) const {
    State next = {};
    int64 entry = has(word) ? int64(word) * num_weights : -1;
    uint64 key = unsigned(word);
    float score = 0;
    int matched = 0;  // Words of the history.
    for (int i = 0; i < kMaxOrder; ++i) {
      if (entry < 0) continue;
      score = probability(entry), matched = i;
      const bool may_be_longer = i < kMaxOrder - 1 && i < order - 1;
      if (may_be_longer) {
        next.backoffs[i] = bit_cast<float>(cells[entry + 1]);
        if (cells[entry + 1] != kPredictsNothing) next.length = i + 1;
      }
      const bool ends_longer_ngram = cells[entry] >= 0;
      entry =
          may_be_longer && ends_longer_ngram && i < state.length ? find(i, key = extended(key, state.words[i])) : -1;
    }
    for (int i = 0; i < kMaxOrder - 1; ++i) {
      if (matched <= i && i < state.length) score += state.backoffs[i];
      next.words[i] = i >= next.length ? 0 : i ? state.words[i - 1] : word;
      if (i >= next.length) next.backoffs[i] = 0;
    }
    return {natural(score), next};
  }

  // Hashes cannot be listed, so any word may follow.
  template <class Visit>
  KERNEL void each_follower(Team& team, const State& state, Visit visit) const {
    EACH(word, state.length ? num_words : 0) visit(int(word));
  }

  static constexpr int kPredictsNothing = -kMaxInt - 1;  // A back-off weight of -0.

  static KERNEL uint64 extended(uint64 key, int word) {
    return key * 8978948897894561157ull ^ (unsigned(word) + 1u) * 17894857484156487943ull;
  }

  static KERNEL float natural(float log10) { return sound_score(log10 * 2.302585093f); }
  KERNEL float probability(int64 entry) const { return -fabsf(bit_cast<float>(cells[entry])); }

  // The first cell of a key's weights, or -1.
  KERNEL int64 find(int table, uint64 key) const {
    const int64 first = tables[3 * table], buckets = tables[3 * table + 1];
    const int width = table == order - 2 ? 3 : 2 + num_weights;
    // key % buckets, with no division.
    int64 bucket = key - high_product(key, tables[3 * table + 2]) * buckets;
    if (bucket >= buckets) bucket -= buckets;
    for (int left = int(smaller<int64>(buckets, max_probes)); left; --left) {
      const int64 cell = first + bucket * width;
      const uint64 found = unsigned(cells[cell]) | uint64(unsigned(cells[cell + 1])) << 32;
      if (found == key) return cell + 2;
      if (found == 0) break;
      if (++bucket == buckets) bucket = 0;
    }
    return -1;
  }
};

}  // namespace fsa

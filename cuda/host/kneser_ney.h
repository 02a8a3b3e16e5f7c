// Estimates an interpolated, modified Kneser-Ney model (Chen and Goodman, 1998) from a text that is held in memory.
#pragma once

#include <array>
#include <numeric>

#include "host/corpus.h"
#include "host/trie_arrays.h"

namespace fsa::host {

// Counts n-grams into a trie, by sorting the text's positions on one more word for each order.
class NgramCounts : public TrieArrays {
 public:
  NodeArray<int> counts;  // [node]
  NodeArray<int> tails;  // [node] -> the node of its words but the first

  NgramCounts(Buffer<int> text, int num_words, int order, const Progress& progress) : num_words_(num_words) {
    std::vector<int> positions(text.size()), node_at;  // The first are grouped by the longest n-gram that starts there.
    std::iota(positions.begin(), positions.end(), 0);
    counts.push(text.size()), tails.push(0);
    for (int length = 1; length <= order; ++length) {
      check_room();
      extend(positions, text.data() + length - 1);
      const int64 first = starts[length], end = starts[length + 1];
      for (int64 node = first; node < end; ++node) tails[node] = length == 1 ? 0 : node_at[tails[node] + 1];
      progress(1.0 / order);
      if (length == order) break;
      node_at.resize(text.size());
      for (int64 node = first, i = 0; node < end; ++node)
        for (const int64 group_end = i + counts[node]; i < group_end; ++i) node_at[positions[i]] = int(node);
    }
    splits.push(words.size());
  }

 private:
  // Adds an order, each node with one of its positions for a tail. Positions that have met </s> drop out.
  void extend(std::vector<int>& positions, const int* next_words) {
    constexpr size_t kLookAhead = 32;
    std::vector<uint64> keys;  // A word, and then a position.
    size_t read = 0, kept = 0;
    for (int64 parent = starts[starts.size() - 2]; parent < starts.back(); ++parent) {
      if (parent % 1024 == 0 || counts[parent] > 1024) interruption_point();
      splits.push(words.size());
      const size_t begin = std::exchange(read, read + counts[parent]);
      if (words[parent] == kEndMark) continue;
      keys.resize(read - begin);
      for (size_t i = begin; i < read; ++i) {
        if (i + kLookAhead < positions.size()) prefetch(next_words + positions[i + kLookAhead]);
        keys[i - begin] = uint64(next_words[positions[i]]) << 32 | positions[i];
      }
      if (parent == 0 || keys.size() >= size_t(num_words_ / 8)) split_by_counting(keys, &positions[kept], parent == 0);
      else split_by_sorting(keys, &positions[kept]);
      kept += keys.size();
    }
    positions.resize(kept);
    starts.push_back(words.size());
  }

  void add_node(int word, int count, int position) { words.push(word), counts.push(count), tails.push(position); }

  void split_by_sorting(std::vector<uint64>& keys, int* positions) {
    std::sort(keys.begin(), keys.end());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i == 0 || keys[i] >> 32 != keys[i - 1] >> 32) add_node(int(keys[i] >> 32), 0, int(keys[i]));
      positions[i] = int(keys[i]), ++counts[counts.size() - 1];
    }
  }

  void split_by_counting(const std::vector<uint64>& keys, int* positions, bool lists_every_word) {
    ends_.assign(num_words_, 0);
    for (uint64 key : keys) ++ends_[key >> 32];
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
    for (uint64 key : keys) positions[ends_[key >> 32]++] = int(key);
    for (int word = 0, begin = 0; word < num_words_; begin = ends_[word++])
      if (ends_[word] > begin) add_node(word, ends_[word] - begin, positions[begin]);
      else if (lists_every_word) add_node(word, 0, 0);
  }

  const int num_words_;
  std::vector<int> ends_;  // [word]
};

class KneserNey {
 public:
  std::vector<int> kept_words;
  std::vector<int> fallbacks;  // The orders whose counts gave no discounts.

  // An n-gram that occurs no more often than its order's threshold is dropped. Those must not decrease.
  TrieArrays estimate(NgramCounts&& ngrams, const std::vector<int>& thresholds) {
    const int order = int(thresholds.size());
    const Starts& starts = ngrams.starts;
    is_kept_.assign(starts.back(), true);
    for (int length = 1; length <= order; ++length)
      for (int64 node = larger<int64>(starts[length], 1 + kNumMarks);
           thresholds[length - 1] && node < starts[length + 1]; ++node)
        is_kept_[node] = ngrams.counts[node] > thresholds[length - 1];
    for (int word = 0; word < starts[2] - 1; ++word)
      if (is_kept_[1 + word]) kept_words.push_back(word);
    count_contexts(ngrams);
    ngrams.scores.resize(starts.back(), 0), ngrams.backoffs.resize(starts[order], 0);
    for (int length = 1; length <= order; ++length) interpolate(ngrams, length);
    for (int64 node = 1; node < starts.back(); ++node) ngrams.scores[node] = std::log(ngrams.scores[node]);
    ngrams.scores[1 + kStartMark] = float(-99 * M_LN10);
    std::free(ngrams.counts.release()), std::free(ngrams.tails.release());
    TrieArrays model = thresholds.back() ? subset(ngrams.trie(), starts, is_kept_) : std::move(ngrams);
    model.link();
    return model;
  }

 private:
  using Discounts = std::array<double, 4>;  // For a count of 0, 1, 2, and 3 or more.

  // Below the highest order, an n-gram counts once for each word that it follows. None precedes <s>.
  static void count_contexts(NgramCounts& ngrams) {
    std::vector<int> contexts(ngrams.splits.size() - 1);
    for (int64 node = ngrams.starts[2]; node < ngrams.starts.back(); ++node) ++contexts[ngrams.tails[node]];
    for (size_t node = 1; node < contexts.size(); ++node)
      if (contexts[node]) ngrams.counts[node] = contexts[node];
    ngrams.counts[1 + kStartMark] = 0;
  }

  Discounts discounts_of(const NgramCounts& ngrams, int length) {
    std::array<double, 6> times{};  // [count] how many n-grams have it
    for (int64 node = ngrams.starts[length]; node < ngrams.starts[length + 1]; ++node)
      ++times[smaller(ngrams.counts[node], 5)];
    Discounts discounts{};
    for (int count = 1; count <= 3; ++count) {
      discounts[count] = count - (count + 1) * times[1] / (times[1] + 2 * times[2]) * times[count + 1] / times[count];
      if (discounts[count] > 0 && discounts[count] <= count) continue;
      fallbacks.push_back(length);
      return {0, 0.5, 1, 1.5};
    }
    return discounts;
  }

  // Gives an order its probabilities, not yet as logs. What discounts and pruning free is shared as the order below has
  // it.
  void interpolate(NgramCounts& ngrams, int length) {
    const Discounts discounts = discounts_of(ngrams, length);
    const double uniform = 1.0 / (kept_words.size() - 1);  // <s> is never predicted.
    const auto own_count = [&](int64 node) {
      return is_kept_[node] ? ngrams.counts[node] - discounts[smaller(ngrams.counts[node], 3)] : 0;
    };
    each_history(ngrams.trie(), ngrams.starts, length - 1, [&](int history, NgramTrie::Children row) {
      double total = 0, freed = 0;
      for (int64 node = row.begin; node < row.end; ++node)
        total += ngrams.counts[node], freed += ngrams.counts[node] - own_count(node);
      if (history && total) ngrams.backoffs[history] = float(std::log(freed / total));
      for (int64 node = row.begin; node < row.end; ++node)
        ngrams.scores[node] =
            float((own_count(node) + freed * (history ? ngrams.scores[ngrams.tails[node]] : uniform)) / total);
    });
  }

  std::vector<bool> is_kept_;  // [node]
};

}  // namespace fsa::host

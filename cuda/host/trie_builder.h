// Builds an NgramTrie from n-grams that arrive an order at a time, in any sequence within an order. Beyond the trie
// itself it needs four bytes for each n-gram of the open order.
#pragma once

#include <numeric>

#include "host/trie_arrays.h"

namespace fsa::host {

// Its `starts` are those of the orders that are closed.
class TrieBuilder : public TrieArrays {
 public:
  std::vector<int64> repeats;  // [order - 1] -> how many n-grams were dropped for repeating an earlier one
  std::vector<int> first_repeat;  // Its words.

  int order() const { return int(repeats.size()); }

  void begin_order() {
    if (order()) close_order();
    check_room();
    splits.resize(words.size() + 1, words.size());
    backoffs.resize(words.size(), 0);
    repeats.push_back(0);
  }

  // The unigrams must be those of the words 0, 1, 2 and so on.
  void add(const int* ngram, float score, float backoff) {
    waiting_.add(ngram, order(), score, backoff);
    if (waiting_.size() == kBatch) place_waiting();
  }

  // One more word, of probability 0, after the unigrams have been closed.
  void add_late_word(int word) { late_words_.push_back({0, word, -INFINITY, 0}); }

  void finish() {
    close_order();
    backoffs.truncate(starts[order()]);
    link();
  }

 private:
  static constexpr int kBatch = 64;

  struct Ngrams {
    std::vector<int> words;  // [n-gram][position]
    std::vector<float> scores, backoffs;

    size_t size() const { return scores.size(); }
    void clear() { words.clear(), scores.clear(), backoffs.clear(); }
    void add(const int* ngram, int order, float score, float backoff) {
      words.insert(words.end(), ngram, ngram + order), scores.push_back(score), backoffs.push_back(backoff);
    }
  };

  struct Node {
    int parent, word;
    float score, backoff;

    bool operator<(const Node& other) const {
      return parent != other.parent ? parent < other.parent : word < other.word;
    }
  };

  // For each of up to kBatch n-grams, the node of its first `length` words, or -1. The binary searches run in step,
  // so that their cache misses overlap.
  void find_prefixes(const int* ngrams, int count, int length, int* nodes) const {
    const NgramTrie model = trie();
    const int stride = order();
    for (int i = 0; i < count; ++i)
      nodes[i] = !length ? 0 : model.has(ngrams[i * stride]) ? 1 + ngrams[i * stride] : -1;
    for (int position = 1; position < length; ++position) {
      int64 at[kBatch], sizes[kBatch];
      int searching[kBatch], num_searching = 0;
      for (int i = 0; i < count; ++i) {
        const NgramTrie::Children row = nodes[i] < 0 ? NgramTrie::Children{0, 0} : model.children(nodes[i]);
        at[i] = row.begin < row.end ? row.begin : 0, sizes[i] = row.end - row.begin;
        searching[num_searching] = i, num_searching += sizes[i] > 1;
        prefetch(&words[at[i] + sizes[i] / 2]);
      }
      for (int left = 0; num_searching; num_searching = std::exchange(left, 0))
        for (int j = 0; j < num_searching; ++j) {
          const int i = searching[j];
          const int64 half = sizes[i] / 2;
          at[i] += words[at[i] + half] <= ngrams[i * stride + position] ? half : 0, sizes[i] -= half;
          prefetch(&words[at[i] + sizes[i] / 2]);
          searching[left] = i, left += sizes[i] > 1;
        }
      for (int i = 0; i < count; ++i) nodes[i] = words[at[i]] == ngrams[i * stride + position] ? int(at[i]) : -1;
    }
  }

  void place_waiting() {
    interruption_point();
    int parents[kBatch];
    find_prefixes(waiting_.words.data(), int(waiting_.size()), order() - 1, parents);
    for (size_t i = 0; i < waiting_.size(); ++i) {
      const int* const ngram = &waiting_.words[i * order()];
      const float score = waiting_.scores[i], backoff = waiting_.backoffs[i];
      if (parents[i] < 0) {
        orphans_.add(ngram, order(), score, backoff);
        continue;
      }
      // The highest order has no back-off scores, and so should take no room for them.
      if (backoff != 0) backoffs.resize(words.size(), 0), backoffs.push(backoff);
      parents_.push(parents[i]), words.push(ngram[order() - 1]), scores.push(score);
    }
    waiting_.clear();
  }

  void close_order() {
    place_waiting();
    if (backoffs.size() > starts.back()) backoffs.resize(words.size(), 0);
    group_by_parent();
    sort_rows();
    starts.push_back(words.size());
    insert(1, std::exchange(late_words_, {}));
    adopt_orphans();
  }

  // A stable counting sort in place, which leaves each row's end in the split after it.
  void group_by_parent() {
    NodeArray<int> places(std::move(parents_));
    const int64 first = starts.back(), first_parent = starts[order() - 1], count = places.size();
    unsigned* const ends = reinterpret_cast<unsigned*>(splits.data()) + 1;
    std::fill(ends + first_parent, ends + first, 0);
    for (int64 i = 0; i < count; ++i) ++ends[places[i]];
    std::exclusive_scan(ends + first_parent, ends + first, ends + first_parent, unsigned(first));
    for (int64 i = 0; i < count; ++i) places[i] = int(ends[places[i]]++ - first);

    // Each swap puts one n-gram in its place. A window of positions take turns, so that their cache misses overlap.
    const bool has_backoffs = backoffs.size() > first;
    for (int64 begin = 0; begin < count; begin += kBatch) {
      if (begin % 4096 == 0) interruption_point();
      for (bool moved = true; std::exchange(moved, false);)
        for (int64 i = begin; i < std::min(begin + kBatch, count); ++i) {
          const int64 place = unsigned(places[i]);
          if (place == i) continue;
          std::swap(places[i], places[place]);
          std::swap(words[first + i], words[first + place]), std::swap(scores[first + i], scores[first + place]);
          if (has_backoffs) std::swap(backoffs[first + i], backoffs[first + place]);
          const int64 next = unsigned(places[i]);
          prefetch(&places[next]), prefetch(&words[first + next]), prefetch(&scores[first + next]);
          if (has_backoffs) prefetch(&backoffs[first + next]);
          moved = true;
        }
    }
  }

  // Sorts each row of the open order by word, and closes the gaps that repeats leave.
  void sort_rows() {
    const bool has_backoffs = backoffs.size() > starts.back();
    std::vector<Node> row;
    int64 begin = starts.back(), kept = begin;
    for (int parent = int(starts[order() - 1]); parent < starts.back(); ++parent) {
      if (parent % 4096 == 0) interruption_point();
      const int64 end = unsigned(splits[parent + 1]);
      row.clear();
      for (; begin < end; ++begin)
        row.push_back({parent, words[begin], scores[begin], has_backoffs ? backoffs[begin] : 0});
      sort_and_drop_repeats(row, true);
      for (const Node& node : row) {
        if (has_backoffs) backoffs[kept] = node.backoff;
        words[kept] = node.word, scores[kept++] = node.score;
      }
      splits[parent + 1] = int(kept);
    }
    words.truncate(kept), scores.truncate(kept);
    if (has_backoffs) backoffs.truncate(kept);
  }

  void sort_and_drop_repeats(std::vector<Node>& nodes, bool are_listed) {
    if (!std::is_sorted(nodes.begin(), nodes.end())) std::stable_sort(nodes.begin(), nodes.end());
    const auto repeats_it = [&](const Node& kept, const Node& node) {
      if (kept < node) return false;
      if (are_listed) note_repeat(node);
      return true;
    };
    nodes.erase(std::unique(nodes.begin(), nodes.end(), repeats_it), nodes.end());
  }

  void note_repeat(const Node& repeat) {
    ++repeats.back();
    if (!first_repeat.empty()) return;
    first_repeat = {repeat.word};
    for (int node = repeat.parent; node;) {
      first_repeat.insert(first_repeat.begin(), words[node]);
      node = first_where(0, node, [&](int parent) { return int64(unsigned(splits[parent + 1])) > node; });
    }
  }

  // Pruning can leave an n-gram without its prefix. The prefix gets a node, which `link` scores.
  void adopt_orphans() {
    for (int length = 2; length <= order() && orphans_.size(); ++length) {
      const bool is_whole = length == order();
      std::vector<Node> missing;
      for (size_t i = 0; i < orphans_.size(); ++i) {
        if (i % 4096 == 0) interruption_point();
        const int* const ngram = &orphans_.words[i * order()];
        int parent;
        find_prefixes(ngram, 1, length - 1, &parent);
        if (is_whole) missing.push_back({parent, ngram[length - 1], orphans_.scores[i], orphans_.backoffs[i]});
        else if (!trie().child(parent, ngram[length - 1])) missing.push_back({parent, ngram[length - 1], NAN, 0});
      }
      sort_and_drop_repeats(missing, is_whole);
      insert(length, missing);
    }
    orphans_ = {};
  }

  // Merges sorted, new nodes into a closed order, from the back.
  void insert(int length, const std::vector<Node>& fresh) {
    if (fresh.empty()) return;
    const int64 count = fresh.size(), old_size = words.size(), num_splits = splits.size();
    const auto split = [&](int64 node) { return int64(unsigned(splits[node])); };
    std::vector<int64> places;  // [new node] -> the old node that it goes before
    for (const Node& node : fresh)
      places.push_back(
          first_where(split(node.parent), split(node.parent + 1), [&](int64 i) { return words[i] > node.word; }));
    for (int64 node = 0, before = 0; node < num_splits; ++node) {
      while (before < count && fresh[before].parent < node) ++before;
      splits[node] = int(split(node) + before);
    }
    const auto merge = [&](auto& array, auto value_of) {
      int64 end = array.size();
      array.resize(end + count, 0);
      for (int64 i = count - 1; i >= 0; end = places[i--]) {
        std::move_backward(&array[places[i]], &array[end], &array[end + i + 1]);
        array[places[i] + i] = value_of(i);
      }
    };
    backoffs.resize(old_size, 0);
    merge(words, [&](int64 i) { return fresh[i].word; });
    merge(scores, [&](int64 i) { return fresh[i].score; });
    merge(backoffs, [&](int64 i) { return fresh[i].backoff; });
    if (length < order()) merge(splits, [&](int64 i) { return splits[places[i] + i + 1]; });  // An empty row.
    for (size_t later = length + 1; later < starts.size(); ++later) starts[later] += count;
  }

  Ngrams waiting_, orphans_;  // Of the open order: those not yet looked up, and those whose prefix has no node.
  NodeArray<int> parents_;  // [n-gram of the open order]
  std::vector<Node> late_words_;
};

}  // namespace fsa::host

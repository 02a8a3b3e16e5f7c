// Prunes a back-off model by relative entropy (Stolcke, 1998). Each n-gram is judged as if it alone were dropped.
#pragma once

#include "host/trie_arrays.h"

namespace fsa::host {

class EntropyPruning {
 public:
  EntropyPruning(const NgramTrie& trie, const Starts& starts, int end_word)
      : trie_(trie), starts_(starts), is_kept_(starts.back(), true), chances_(trie.backoffs.size(), 1),
        left_over_(trie.backoffs.size()) {
    for (int length = 0; length < trie.order - 1; ++length)
      each_history(trie, starts, length, [&](int history, NgramTrie::Children row) {
        for (int64 node = row.begin; node < row.end; ++node) {
          const bool is_start = history == 0 && trie.words[node] == trie.start_word;  // It is as common as </s>.
          chances_[node] = chances_[history] * std::exp(is_start ? trie.unigram(end_word) : trie.scores[node]);
        }
      });
  }

  // Drops each n-gram whose loss would raise the model's perplexity on its own text by a share under `threshold`.
  TrieArrays pruned(double threshold, const Progress& progress) {
    for (int length = trie_.order - 1; length > 0; --length) {
      each_history(trie_, starts_, length, [&](int history, NgramTrie::Children) { judge(history, threshold); });
      progress(double(starts_[length + 2] - starts_[length + 1]) / starts_.back());
    }
    TrieArrays kept = subset(trie_, starts_, is_kept_);
    renormalize(kept);
    return kept;
  }

 private:
  // Rounding can leave a history that lists every word with less than nothing.
  static constexpr double kLeastShare = 1e-9;

  // What the shorter history gives each child's word, as a log, and the probability of all other words there.
  double back_off(const NgramTrie& trie, int history) {
    const NgramTrie::Children row = trie.children(history);
    double rest = 1;
    shorter_.clear();
    for (int64 node = row.begin; node < row.end; ++node) {
      shorter_.push_back(trie.advance(trie.suffixes[history], trie.words[node]).score);
      if (trie.words[node] != trie_.start_word) rest -= std::exp(shorter_.back());
    }
    return larger(rest, kLeastShare);
  }

  bool has_kept_child(int64 node) const {
    const NgramTrie::Children row =
        node < trie_.backoffs.size() ? trie_.children(int(node)) : NgramTrie::Children{0, 0};
    return std::find(is_kept_.begin() + row.begin, is_kept_.begin() + row.end, true) != is_kept_.begin() + row.end;
  }

  void judge(int history, double threshold) {
    const NgramTrie::Children row = trie_.children(history);
    const double rest = back_off(trie_, history), backoff = trie_.backoffs[history],
                 unlisted = std::exp(backoff) * rest;
    double freed = 0;
    for (int64 node = row.begin; node < row.end; ++node) {
      const double score = trie_.scores[node], chance = std::exp(score), shorter = shorter_[node - row.begin];
      const double new_backoff = std::log((unlisted + chance) / (rest + std::exp(shorter)));
      const double own_loss = chance ? chance * (score - shorter - new_backoff) : 0;
      const double others_loss = unlisted ? unlisted * (backoff - new_backoff) : 0;
      if (!(std::expm1(chances_[history] * larger(own_loss + others_loss, 0.0)) < threshold) || has_kept_child(node))
        continue;
      is_kept_[node] = false, freed += chance;
    }
    left_over_[history] = float(unlisted + freed);
  }

  // Each history keeps its total, which is 1 in a sound model. Shorter ones come first, since longer ones back off to
  // them.
  void renormalize(TrieArrays& kept) {
    int count = 0;
    for (size_t history = 0; history < left_over_.size(); ++history)
      if (is_kept_[history]) left_over_[count++] = left_over_[history];
    for (int history = 0; history < count; ++history)
      if (kept.splits[history] == kept.splits[history + 1]) kept.backoffs[history] = 0;
    kept.link();
    const NgramTrie trie = kept.trie();
    for (int length = 1; length < trie.order; ++length)
      each_history(trie, kept.starts, length, [&](int history, NgramTrie::Children row) {
        if (row.begin < row.end)
          kept.backoffs[history] = sound_score(float(std::log(left_over_[history] / back_off(trie, history))));
      });
  }

  const NgramTrie trie_;
  const Starts& starts_;
  std::vector<bool> is_kept_;  // [node]
  std::vector<float> chances_;  // [history] how often it occurs
  std::vector<float> left_over_;  // [history] its probability for the words that will back off
  std::vector<double> shorter_;  // [child]
};

}  // namespace fsa::host

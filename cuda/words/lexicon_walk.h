// A lexicon's tree, a language model and boosted phrases, composed as they are walked.
//
// The tree (host/lexicon_tree.h) is an automaton with an arc for each token. Its scores are scaled, and include each
// word's unigram score, pushed toward the root; the arc that ends the word puts the model's true score in its place.
// CTC's other moves are the arcs of one more state, which read a class and stay where they are.
#pragma once

#include "fsa/search_links.h"
#include "fsa/word_rules.h"
#include "words/boosts.h"
#include "words/model.h"

namespace fsa {

enum LmWord { kNoLmWord = -2, kUnlistedLmWord = -1 };

struct LexiconTree {
  Span<const int> lm_words;  // [arc] what it reads in the model: a word, or an LmWord
  Span<const uint8> needs_boost;  // [arc] whether it is a part of a word that only a boost allows; or empty
  Span<const int> output_splits;  // [arc + 1]
  Span<const int> outputs;  // [arc][output]
  WordRules rules;
  int first_stay;  // The arc that stays on class 0.
  int is_closed;  // Whether only a boost allows a spelled word.
  int end_word;  // </s> in the model, or -1
  float lm_scale;
  float least_unigram;  // Lower scores were pushed as this.
  Boosts shared_boosts;
  Boosts own_boosts;
};

template <class Model>
struct LexiconWalk {
  const Model& model;
  const LexiconTree& tree;
  const Utterances& batch;
  int utterance;

  struct Place {
    int node;
    int last_class;
    int shared_boost, own_boost;
    typename Model::State history;
  };
  static_assert(sizeof(Place) <= kMostPlaceFields * sizeof(int), "a history must be able to move a place");

  static constexpr int kFinal = 0;  // The number of the final state.

  KERNEL Place start() const {
    return {0, tree.rules.blank, tree.shared_boosts.start(utterance), tree.own_boosts.start(utterance), model.begin()};
  }

  // Above kFinal and below kMaxInt. Places that differ may share a number.
  KERNEL int number(const Place& place) const {
    const auto pair = [](int high, int low) { return uint64(unsigned(high)) << 32 | unsigned(low); };
    const uint64 hash = (pair(place.node, place.last_class) + 1) * 0x9e3779b97f4a7c15ull +
                        pair(place.shared_boost, place.own_boost) * 0xc2b2ae3d27d4eb4full +
                        model.id(place.history) * 0xff51afd7ed558ccdull;
    return 1 + int((hash >> 32) * (kMaxInt - 1) >> 32);
  }

  KERNEL bool are_equal(const Place& a, const Place& b) const {
    return a.node == b.node && a.last_class == b.last_class && a.shared_boost == b.shared_boost &&
           a.own_boost == b.own_boost && model.id(a.history) == model.id(b.history);
  }

  // Moves along an arc of the tree. The total is -inf where that is not allowed.
  KERNEL Additions follow(Place& place, int arc) const {
    const int token = batch.labels[arc], word = tree.lm_words[arc];
    place.node = batch.graphs.dests[arc], place.last_class = token;
    const float gain = has_boosts() ? boost(place, arc, token) : needs_boost(arc) ? -infinity() : 0;
    float lm = 0;
    if (word != kNoLmWord && gain > -infinity()) {
      const auto next = model.advance(place.history, word);
      lm = next.score - larger(model.unigram(word), tree.least_unigram);
      place.history = next.state;
    }
    if (token == -1 && tree.end_word >= 0) lm += model.advance(place.history, tree.end_word).score;
    return {lm > -infinity() ? tree.lm_scale * lm + gain : lm, lm};
  }

  KERNEL bool has_boosts() const { return tree.shared_boosts.starts.size() || tree.own_boosts.starts.size(); }
  // Whether this utterance has any, which its neighbours do not change.
  KERNEL bool is_boosted() const { return tree.shared_boosts.has_any(utterance) || tree.own_boosts.has_any(utterance); }
  KERNEL bool needs_boost(int arc) const { return tree.needs_boost.size() && tree.needs_boost[arc]; }

 private:
  KERNEL float boost(Place& place, int arc, int token) const {
    float gain = 0;
    const auto read = [&](int symbol) {
      const Boosts &shared = tree.shared_boosts, &own = tree.own_boosts;
      const bool is_shared = shared.read(shared.start(utterance), place.shared_boost, symbol, gain);
      return own.read(own.start(utterance), place.own_boost, symbol, gain) || is_shared;
    };
    const Range row{tree.output_splits[arc], tree.output_splits[arc + 1]};
    const int first = row.size() ? tree.outputs[row.begin] : 0, last = row.size() ? tree.outputs[row.end - 1] : 0;
    if (first == tree.rules.unknown_word && !read(end_of(0)) && tree.is_closed) return -infinity();
    bool is_in_phrase = token < 0 || tree.rules.is(token, kSilent) || read(token);
    if (0 < last && last < tree.rules.first_piece && last != tree.rules.unknown_word) is_in_phrase = read(end_of(last));
    if (!is_in_phrase && needs_boost(arc)) return -infinity();
    if (token >= 0) return gain;
    return gain - tree.shared_boosts.loan(place.shared_boost) - tree.own_boosts.loan(place.own_boost);
  }
};

}  // namespace fsa

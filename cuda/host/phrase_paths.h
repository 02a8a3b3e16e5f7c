// Copies of the paths of a decoding graph that say given phrases, for boosting.
//
// This is the product of the graph with a prefix tree of the phrases. A copy keeps the graph's own
// scores, so it knows the phrase's context, and rejoins the graph where the phrase ends.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "host/automaton.h"
#include "host/id_table.h"

namespace fsa::host {

// Node 0 is the root. An edge is a token, with the word that it ends or 0.
struct PhraseTree {
  std::map<std::tuple<int, int, int>, int> children;  // (node, token, word) -> node
  std::vector<float> advances;  // [node] the bonus that a path has been lent on arriving
  std::vector<float> bonuses;  // [node] what it keeps if it stops here; negative where no phrase ends
  std::vector<int> pauses;  // [node] whether it lies between words
  std::vector<int> after_first_word;  // [word] -> node, or 0 unless the word begins a phrase of several
};

struct CtcGraph {
  Automaton automaton;
  const int* word_splits;  // [arc + 1]
  const int* words;
  int blank, separator, unknown_word;
  std::vector<int> silent_tokens;
};

class PhrasePaths {
 public:
  // [new arc], each the copy of an original. New states are numbered from the graph's final state, which becomes -1.
  Buffer<int> sources, dests, originals;
  Buffer<float> bonuses;
  int num_new_states = 0;

  // Whole phrases are copied from the `starts`. Elsewhere a copy begins with the arc that ends the first word.
  PhrasePaths(const CtcGraph& graph, const PhraseTree& tree, const std::vector<int>& starts)
      : graph_(graph), fsa_(graph.automaton), tree_(tree), is_leaf_(tree.advances.size(), true) {
    for (const auto& edge : tree.children) is_leaf_[std::get<0>(edge.first)] = false;
    for (int state : starts)
      for (int arc = fsa_.begin(state); arc < fsa_.end(state); ++arc) follow(state, 0, arc);
    for (int state = 0; state < fsa_.final_state(); ++state)
      for (int arc = fsa_.begin(state); arc < fsa_.end(state); ++arc) {
        const size_t word = word_of(arc);
        if (word && word < tree.after_first_word.size() && tree.after_first_word[word])
          enter(state, 0, arc, tree.after_first_word[word]);
      }
    for (int i = 0; i < places_.size(); ++i) expand(i);
    keep_finished();
  }

 private:
  struct Place { int state, node, last_label; };
  struct Copy { int source, dest, original; float bonus; };

  // Closing a spelled word belongs to what came before the phrase.
  int word_of(int arc) const {
    const int end = graph_.word_splits[arc + 1], word = end > graph_.word_splits[arc] ? graph_.words[end - 1] : 0;
    return word == graph_.unknown_word ? 0 : word;
  }

  void expand(int i) {
    const Place place = places_[i];
    const int source = fsa_.final_state() + i;
    interruption_point();
    for (int arc = fsa_.begin(place.state); arc < fsa_.end(place.state); ++arc) {
      const int label = fsa_.labels[arc];
      const bool is_pause = tree_.pauses[place.node] && !word_of(arc) &&
                            std::count(graph_.silent_tokens.begin(), graph_.silent_tokens.end(), label);
      if (label == graph_.blank || label == place.last_label || is_pause) enter(source, place.node, arc, place.node);
      else follow(source, place.node, arc);
    }
  }

  void follow(int source, int node, int arc) {
    const bool is_final = fsa_.labels[arc] == -1;
    const auto edge = tree_.children.find({node, is_final ? graph_.separator : fsa_.labels[arc], word_of(arc)});
    if (edge == tree_.children.end()) return;
    const int child = edge->second;
    if (tree_.bonuses[child] >= 0 && node != 0)  // From the root, this would be the original again.
      copies_.push({source, is_final ? -1 : fsa_.dests[arc], arc, tree_.bonuses[child] - tree_.advances[node]});
    if (!is_leaf_[child] && !(node == 0 && word_of(arc))) enter(source, node, arc, child);
  }

  void enter(int source, int node, int arc, int child) {
    const Place place{fsa_.dests[arc], child, fsa_.labels[arc]};
    if (place.last_label == -1) return;
    const uint64_t hash = mix(mix(0, uint64_t(place.state) << 32 | child), place.last_label);
    const int id = ids_.find_or_add(hash, places_.size(), [&](int i) {
      return places_[i].state == place.state && places_[i].node == child && places_[i].last_label == place.last_label;
    });
    if (id == places_.size()) places_.push(place);
    if (int64_t(fsa_.final_state()) + id >= kMaxElements - 1)
      throw std::runtime_error("the graph has more states than 32 bits can number");
    copies_.push({source, fsa_.final_state() + id, arc, tree_.advances[child] - tree_.advances[node]});
  }

  // Most contexts of a first word have no n-gram for the second. Copies mostly lead forward, so few sweeps are needed.
  void keep_finished() {
    const int first_new = fsa_.final_state();
    std::vector<int> numbers(places_.size(), -1);  // [place] not negative once it is known to finish
    const auto finishes = [&](int state) { return state < first_new || numbers[state - first_new] >= 0; };
    for (bool changed = true; std::exchange(changed, false);)
      for (int i = copies_.size() - 1; i >= 0; --i)
        if (finishes(copies_[i].dest) && !finishes(copies_[i].source))
          numbers[copies_[i].source - first_new] = 0, changed = true;
    for (int& number : numbers)
      if (number >= 0) number = first_new + num_new_states++;
    const auto renumbered = [&](int state) { return state < first_new ? state : numbers[state - first_new]; };
    for (int i = 0; i < copies_.size(); ++i) {
      const Copy& copy = copies_[i];
      if (!finishes(copy.dest)) continue;
      sources.push(renumbered(copy.source)), dests.push(renumbered(copy.dest));
      originals.push(copy.original), bonuses.push(copy.bonus);
    }
  }

  const CtcGraph& graph_;
  const Automaton fsa_;
  const PhraseTree& tree_;
  std::vector<bool> is_leaf_;  // [node]
  Buffer<Place> places_;
  IdTable ids_;
  Buffer<Copy> copies_;
};

}  // namespace fsa::host

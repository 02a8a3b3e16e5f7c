// Splits an automaton's states until each has one history of a language model, breadth first from the start.
#pragma once

#include "host/automaton.h"
#include "host/id_table.h"
#include "words/model.h"

namespace fsa::host {

constexpr int kReadsNoWord = -2;

struct WithHistories {
  Builder out;
  Buffer<int> arc_map;
  Buffer<float> scores;  // The model's, for each arc's word.

  // `words` has each arc's word in the model's terms, or kReadsNoWord.
  template <class Model>
  WithHistories(const Automaton& fsa, const int* words, const Model& model, int64_t max_arcs) {
    struct Pair {
      int state;
      typename Model::State history;
    };
    const Budget budget{max_arcs, "applying the language model", "prune the model"};
    Buffer<Pair> pairs;
    IdTable ids;
    const auto id_of = [&](const Pair& pair) {
      const uint64 history = model.id(pair.history);
      const int id = ids.find_or_add(mix(mix(0, pair.state), history), pairs.size(), [&](int other) {
        return pairs[other].state == pair.state && model.id(pairs[other].history) == history;
      });
      if (id == pairs.size()) pairs.push(pair);
      return id;
    };
    if (fsa.num_states) id_of({0, model.begin()});
    for (int id = 0; id < pairs.size(); ++id) {
      const Pair from = pairs[id];
      budget.check(int64_t(arc_map.size()) + fsa.end(from.state) - fsa.begin(from.state));
      for (int arc = fsa.begin(from.state); arc < fsa.end(from.state); ++arc) {
        Advanced<typename Model::State> next{0, from.history};
        if (words[arc] != kReadsNoWord) next = model.advance(from.history, words[arc]);
        out.add_arc(fsa.labels[arc] == -1 ? -1 : id_of({fsa.dests[arc], next.state}), fsa.labels[arc]);
        arc_map.push(arc), scores.push(next.score);
      }
      out.end_state();
    }
    out.end_automaton();
  }
};

}  // namespace fsa::host

#pragma once

#include <cmath>
#include <vector>

#include "host/automaton.h"

namespace fsa::host {

// Removes epsilons from connected automata, in the tropical semiring.
//
// The epsilon paths that leave a state are joined either to the arcs that follow them or to the
// arcs that enter the state, whichever makes fewer arcs. Where they join the entering arcs we say
// that the state folds back. A run of epsilons splits in one way only: it folds back as far as the
// first state that does not, and the rest goes forward.
class EpsilonRemoval {
 public:
  Builder out;
  Rows arc_map;  // [arc][input arc], in path order

  void add(const Automaton& fsa) {
    in_ = fsa;
    numbers_.assign(fsa.num_states, -1);
    states_.clear();
    if (fsa.num_states) {
      forward_.reset(fsa.num_states), back_.reset(fsa.num_states);
      choose_directions();
      number_of(0);
    }
    for (size_t i = 0; i < states_.size(); ++i) {
      expand(states_[i]);
      out.end_state();
    }
    out.end_automaton();
  }

 private:
  // The best epsilon paths from one state, by Bellman-Ford with a queue.
  struct Closure {
    struct Entry {
      int state, parent, arc, length;  // `parent` is an entry.
      double score;
      bool queued;
    };
    std::vector<Entry> entries;
    std::vector<int> entry_of, queue;

    void reset(int num_states) {
      entries.clear();
      entry_of.assign(num_states, -1);
    }

    template <class MayLeave>
    void find(const Automaton& fsa, int origin, MayLeave may_leave) {
      for (const Entry& entry : entries) entry_of[entry.state] = -1;
      entries.assign(1, {origin, -1, -1, 0, 0.0, true});
      entry_of[origin] = 0;
      queue.assign(1, 0);
      for (size_t head = 0; head < queue.size(); ++head) {
        const int from = queue[head], state = entries[from].state;
        entries[from].queued = false;
        if (!may_leave(state)) continue;
        for (int arc = fsa.begin(state); arc < fsa.end(state); ++arc)
          if (fsa.labels[arc] == 0 && fsa.scores[arc] != -INFINITY) relax(from, arc, fsa.dests[arc], fsa.scores[arc]);
      }
    }

    void relax(int from, int arc, int dest, double arc_score) {
      if (!(arc_score < INFINITY))
        throw std::invalid_argument("remove_epsilon: the score of arc " + std::to_string(arc) + " is NaN or +inf");
      if (entry_of[dest] < 0) {
        entry_of[dest] = int(entries.size());
        entries.push_back({dest, -1, -1, 0, -INFINITY, false});
      }
      const double score = entries[from].score + arc_score;
      Entry& entry = entries[entry_of[dest]];
      // The margin keeps a cycle whose scores cancel from gaining by rounding.
      if (score <= entry.score + 1e-6) return;
      if (!entry.queued) queue.push_back(entry_of[dest]);
      entry = {dest, from, arc, entries[from].length + 1, score, true};
      if (size_t(entry.length) >= entries.size() || entry_of[dest] == 0)
        throw std::invalid_argument(
            "remove_epsilon: a cycle of epsilons has a positive score, so there is no best path");
    }

    void append_path(int entry, Buffer<int>& arcs) const {
      const int begin = arcs.size();
      for (; entry != 0; entry = entries[entry].parent) arcs.push(entries[entry].arc);
      std::reverse(arcs.data() + begin, arcs.data() + arcs.size());
    }
  };

  // An estimate from direct neighbours alone: any choice is correct.
  void choose_directions() {
    std::vector<int> entering(in_.num_states), labelled(in_.num_states);
    for (int state = 0; state < in_.num_states; ++state) {
      for (int arc = in_.begin(state); arc < in_.end(state); ++arc) {
        ++entering[in_.dests[arc]];
        labelled[state] += in_.labels[arc] != 0;
      }
    }
    folds_back_.assign(in_.num_states, false);
    for (int state = 1; state < in_.num_states; ++state) {
      int64_t back = 0, forward = 0;
      for (int arc = in_.begin(state); arc < in_.end(state); ++arc) {
        if (in_.labels[arc] != 0) continue;
        back += entering[state];
        forward += labelled[in_.dests[arc]];
      }
      folds_back_[state] = back < forward;
    }
    has_labelled_arc_.assign(labelled.begin(), labelled.end());
  }

  int number_of(int state) {
    if (numbers_[state] < 0) {
      numbers_[state] = int(states_.size());
      states_.push_back(state);
    }
    return numbers_[state];
  }

  void expand(int state) {
    forward_.find(in_, state, [&](int) { return !folds_back_[state]; });
    for (size_t before = 0; before < forward_.entries.size(); ++before) {
      const int source = forward_.entries[before].state;
      for (int arc = in_.begin(source); arc < in_.end(source); ++arc) {
        const int label = in_.labels[arc];
        if (label == 0) continue;
        back_.find(in_, in_.dests[arc], [&](int other) { return folds_back_[other]; });
        for (size_t after = 0; after < back_.entries.size(); ++after) {
          const int dest = back_.entries[after].state;
          if (folds_back_[dest] && !has_labelled_arc_[dest]) continue;  // It would be a dead end.
          out.add_arc(label == -1 ? -1 : number_of(dest), label);
          forward_.append_path(int(before), arc_map.values);
          arc_map.values.push(arc);
          back_.append_path(int(after), arc_map.values);
          arc_map.end_row();
        }
      }
    }
  }

  Automaton in_;
  Closure forward_, back_;
  std::vector<bool> folds_back_, has_labelled_arc_;  // [input state]
  std::vector<int> numbers_;  // [input state] -> output state, or -1
  std::vector<int> states_;  // [output state] -> input state
};

}  // namespace fsa::host

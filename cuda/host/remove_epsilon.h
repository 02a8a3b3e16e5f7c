#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "host/automaton.h"
#include "host/epsilon_directions.h"

namespace fsa::host {

// Removes epsilons, keeping the best path between two states. States keep their order.
//
// The epsilon paths that leave a state are joined either to the arcs that follow them or to the
// arcs that enter the state, whichever makes fewer arcs. Where they join the entering arcs we say
// that the state folds back. A run of epsilons splits in one way only: it folds back as far as the
// first state that does not, and the rest goes forward. A state that folds back, and that one epsilon
// alone enters, is absorbed: its labelled arcs move to the state before, so that no arc need land in it.
//
// To sum over the paths instead, nothing folds back, and each state's epsilon closure is written out as a graph.
class EpsilonRemoval {
 public:
  Builder out;
  Rows arc_map;  // [arc][input arc], in path order

  // The closures, as one graph with a node for each pair of an output state and a state that it reaches.
  struct {
    Buffer<int> sources, dests, arcs;  // [epsilon arc between two nodes]
    Buffer<int> origins;  // The nodes at which closures begin.
    Buffer<int> node_of, arc_of;  // [output arc] -> where it leaves its closure, and by which input arc
    int num_nodes = 0;
  } closures;

  EpsilonRemoval(bool may_fold_back, bool lists_closures, int64_t max_arcs)
      : may_fold_back_(may_fold_back && !lists_closures), lists_closures_(lists_closures),
        budget_{max_arcs, "remove_epsilon", "prune the input"} {}

  void add(const Automaton& fsa) {
    in_ = fsa;
    numbers_.assign(fsa.num_states, -1);
    if (fsa.num_states) {
      forward_.reset(fsa.num_states), back_.reset(fsa.num_states);
      choose_directions();
      number_states();
    }
    for (int state = 0; state < fsa.final_state(); ++state) {
      if (numbers_[state] < 0) continue;
      expand(state);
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

    template <class MayLeave, class MayEnter>
    void find(const Automaton& fsa, int origin, MayLeave may_leave, MayEnter may_enter) {
      for (const Entry& entry : entries) entry_of[entry.state] = -1;
      entries.assign(1, {origin, -1, -1, 0, 0.0, true});
      entry_of[origin] = 0;
      queue.assign(1, 0);
      for (size_t head = 0; head < queue.size(); ++head) {
        const int from = queue[head], state = entries[from].state;
        entries[from].queued = false;
        if (head % 1024 == 1) interruption_point();
        if (!may_leave(state)) continue;
        for (int arc = fsa.begin(state); arc < fsa.end(state); ++arc)
          if (fsa.labels[arc] == 0 && fsa.scores[arc] != -INFINITY && may_enter(fsa.dests[arc]))
            relax(from, arc, fsa.dests[arc], fsa.scores[arc]);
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

  void choose_directions() {
    folds_back_ = may_fold_back_ ? EpsilonDirections(in_).folds_back : std::vector<bool>(in_.num_states);
    has_labelled_arc_.assign(in_.num_states, false);
    for (int state = 0; state < in_.num_states; ++state)
      for (int arc = in_.begin(state); arc < in_.end(state); ++arc)
        if (in_.labels[arc] != 0) has_labelled_arc_[state] = true;
    absorb();
  }

  void absorb() {
    constexpr int kNone = -1, kOther = -2;
    std::vector<int> before(in_.num_states, kNone);  // [state] the source of the lone epsilon that enters it
    for (int state = 0; state < in_.num_states; ++state) {
      for (int arc = in_.begin(state); arc < in_.end(state); ++arc) {
        int& source = before[in_.dests[arc]];
        source = source == kNone && in_.labels[arc] == 0 ? state : kOther;
      }
    }
    is_absorbed_.assign(in_.num_states, false);
    for (int state = 0; state < in_.num_states; ++state) is_absorbed_[state] = folds_back_[state] && before[state] >= 0;
    for (int state = 0; state < in_.num_states; ++state) {
      if (!has_labelled_arc_[state]) continue;
      for (int at = state; is_absorbed_[at] && !has_labelled_arc_[before[at]]; at = before[at])
        has_labelled_arc_[before[at]] = true;
    }
  }

  // Calls `visit(entry of back_)` for each state in which a labelled arc into `state` may end.
  template <class Visit>
  void each_landing(int state, Visit visit) {
    back_.find(in_, state, [&](int other) { return folds_back_[other]; }, [](int) { return true; });
    for (size_t entry = 0; entry < back_.entries.size(); ++entry) {
      const int dest = back_.entries[entry].state;
      if (is_absorbed_[dest]) continue;
      if (!folds_back_[dest] || has_labelled_arc_[dest]) visit(int(entry));  // Otherwise it is a dead end.
    }
  }

  void number_states() {
    std::vector<bool> entered(in_.num_states);
    for (int arc = in_.begin(0); arc < in_.begin(in_.num_states); ++arc)
      if (in_.labels[arc] != 0) entered[in_.dests[arc]] = true;
    numbers_[0] = 0;
    for (int state = 0; state < in_.num_states; ++state)
      if (entered[state]) each_landing(state, [&](int entry) { numbers_[back_.entries[entry].state] = 0; });
    int count = 0;
    for (int& number : numbers_)
      if (number == 0) number = count++;
  }

  void expand(int state) {
    const bool folds = folds_back_[state];
    forward_.find(in_, state, [](int) { return true; }, [&](int dest) { return !folds || is_absorbed_[dest]; });
    in_order_.resize(forward_.entries.size());
    std::iota(in_order_.begin(), in_order_.end(), 0);
    std::sort(in_order_.begin() + 1, in_order_.end(),
              [&](int a, int b) { return forward_.entries[a].state < forward_.entries[b].state; });
    for (int before : in_order_) {
      const int source = forward_.entries[before].state;
      if (before) interruption_point();
      for (int arc = in_.begin(source); arc < in_.end(source); ++arc) {
        if (lists_closures_) list_in_closure(before, arc);
        if (in_.labels[arc] == 0) continue;
        each_landing(in_.dests[arc], [&](int after) {
          out.add_arc(numbers_[back_.entries[after].state], in_.labels[arc]);
          forward_.append_path(before, arc_map.values);
          arc_map.values.push(arc);
          back_.append_path(after, arc_map.values);
          arc_map.end_row();
          check_size();
        });
      }
    }
    if (!lists_closures_) return;
    closures.origins.push(closures.num_nodes);
    if (__builtin_add_overflow(closures.num_nodes, forward_.entries.size(), &closures.num_nodes))
      throw std::runtime_error("remove_epsilon: the epsilon closures have too many states");
  }

  // Long paths take memory too, and count as more arcs.
  void check_size() const {
    constexpr int64_t kStepsPerArc = 8, kFreeSteps = 1 << 20;
    const int64_t steps = int64_t(arc_map.values.size()) + 4 * int64_t(closures.arcs.size());
    budget_.check(std::max<int64_t>(out.dests.size(), (steps - kFreeSteps) / kStepsPerArc));
  }

  void list_in_closure(int entry, int arc) {
    if (in_.labels[arc] != 0) {
      closures.node_of.push(closures.num_nodes + entry), closures.arc_of.push(arc);
    } else if (in_.scores[arc] != -INFINITY) {
      closures.sources.push(closures.num_nodes + entry);
      closures.dests.push(closures.num_nodes + forward_.entry_of[in_.dests[arc]]);
      closures.arcs.push(arc);
      check_size();
    }
  }

  const bool may_fold_back_, lists_closures_;
  const Budget budget_;
  Automaton in_;
  Closure forward_, back_;
  std::vector<bool> folds_back_, is_absorbed_;  // [input state]
  std::vector<bool> has_labelled_arc_;  // [input state] of its own, or of a state that it absorbs
  std::vector<int> numbers_;  // [input state] -> output state, or -1
  std::vector<int> in_order_;  // The entries of `forward_`, by state.
};

}  // namespace fsa::host

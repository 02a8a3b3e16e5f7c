#pragma once

#include <algorithm>
#include <vector>

#include "host/automaton.h"

namespace fsa::host {

// Chooses the states that fold back in `EpsilonRemoval`, so that it makes few arcs. Any choice is correct.
// O(states + arcs).
//
// A labelled arc comes out once for each pair of a state that leads to it and a state in which it lands. Both
// counts depend on the choices along whole runs of epsilons, so we count by sweeps along the epsilons, choose, and
// repeat. The counts are of runs, and so are too high where two runs join the same states or a state is
// absorbed, and wrong in a cycle.
class EpsilonDirections {
 public:
  std::vector<bool> folds_back;  // [state]

  explicit EpsilonDirections(const Automaton& fsa) : fsa_(fsa), counts_(fsa.num_states), folds_(fsa.num_states) {
    order_states();
    folds_back = folds_;
    double fewest = size();
    for (Counts& counts : counts_) counts.copies = 1;  // With nothing folded, they would overstate the arrivals.
    for (int round = 0; round < kRounds; ++round) {
      sweep_forward(true);
      const double arcs = size();
      if (arcs < fewest) fewest = arcs, folds_back = folds_;
    }
  }

 private:
  static constexpr int kRounds = 3;

  struct Counts {
    float landings = 1;  // The states in which an arc that enters this one lands.
    float landings_if_folded = 0;
    float own = 0;  // The output arcs that its labelled arcs make, for each copy.
    float beyond = 0;  // The same, summed over the states that its epsilons reach.
    float upkeep = 0;  // Its share of `beyond` at states that only epsilons enter, which folding back must keep.
    float arrivals = 0;  // The output arcs that reach it, directly or by folding back.
    float reached_by = 0;  // The other output states that take its arcs forward.
    float copies = 1;  // The output states that have its arcs.
    int entering_epsilons = 0;
    bool is_entered_by_label = false, has_labelled_arc = false;
  };

  template <class Visit>
  void each_epsilon(int state, Visit visit) {
    for (int i = epsilon_splits_[state]; i < epsilon_splits_[state + 1]; ++i) visit(counts_[epsilon_dests_[i]]);
  }

  template <class Visit>
  void each_labelled_arc(Visit visit) {
    interruption_point();
    for (int state = 0; state < fsa_.num_states; ++state)
      for (int arc = fsa_.begin(state); arc < fsa_.end(state); ++arc)
        if (fsa_.labels[arc] != 0) visit(counts_[state], counts_[fsa_.dests[arc]]);
  }

  // Lists the epsilons, and the states so that epsilons lead onward, but for those that close a cycle.
  void order_states() {
    each_labelled_arc([](Counts& source, Counts& dest) { source.has_labelled_arc = dest.is_entered_by_label = true; });
    epsilon_splits_.push_back(0);
    for (int state = 0; state < fsa_.num_states; ++state) {
      for (int arc = fsa_.begin(state); arc < fsa_.end(state); ++arc)
        if (fsa_.labels[arc] == 0 && fsa_.dests[arc] != state) epsilon_dests_.push_back(fsa_.dests[arc]);
      epsilon_splits_.push_back(int(epsilon_dests_.size()));
    }
    for (int dest : epsilon_dests_) ++counts_[dest].entering_epsilons;
    std::vector<int> next(epsilon_splits_), stack;  // `next` is each state's next epsilon to follow.
    std::vector<bool> seen(fsa_.num_states);
    const auto open = [&](int state) {
      if (!seen[state]) seen[state] = true, stack.push_back(state);
    };
    for (int root = 0; root < fsa_.num_states; ++root) {
      for (open(root); !stack.empty();) {
        const int state = stack.back();
        if (next[state] < epsilon_splits_[state + 1]) open(epsilon_dests_[next[state]++]);
        else order_.push_back(state), stack.pop_back();
      }
    }
    std::reverse(order_.begin(), order_.end());
  }

  // The arcs that the present choices would make.
  double size() {
    sweep_backward();
    sweep_forward(false);
    double arcs = 0;
    for (const Counts& counts : counts_) arcs += double(counts.copies) * counts.own;
    return arcs;
  }

  // Counts what follows each state.
  void sweep_backward() {
    const float max_landings = fsa_.num_states;
    for (auto state = order_.rbegin(); state != order_.rend(); ++state) {
      Counts& counts = counts_[*state];
      float landings = counts.has_labelled_arc;
      each_epsilon(*state, [&](const Counts& dest) { landings += dest.landings; });
      counts.landings_if_folded = std::min(landings, max_landings);
      counts.landings = folds_[*state] ? counts.landings_if_folded : 1;
      counts.own = counts.beyond = counts.upkeep = 0;
    }
    double all = 0;
    each_labelled_arc([&](Counts& source, const Counts& dest) { source.own += dest.landings, all += dest.landings; });
    for (auto state = order_.rbegin(); state != order_.rend(); ++state) {
      Counts& counts = counts_[*state];
      each_epsilon(*state, [&](const Counts& dest) {
        counts.beyond = std::min<float>(counts.beyond + dest.own + dest.beyond, all);
        if (!dest.is_entered_by_label) counts.upkeep += (dest.own + dest.upkeep) / dest.entering_epsilons;
      });
    }
  }

  // Counts what leads to each state. With `chooses`, a state then takes the direction that adds fewer arcs.
  void sweep_forward(bool chooses) {
    const float max_copies = fsa_.num_states;
    for (Counts& counts : counts_) counts.arrivals = counts.reached_by = 0;
    double all = 0;
    each_labelled_arc(
        [&](const Counts& source, Counts& dest) { dest.arrivals += source.copies, all += source.copies; });
    for (int state : order_) {
      Counts& counts = counts_[state];
      if (chooses && state != 0 && epsilon_splits_[state] < epsilon_splits_[state + 1])
        folds_[state] = counts.arrivals * (counts.landings_if_folded - 1) + counts.upkeep < counts.beyond;
      const bool folds = folds_[state];
      const bool is_kept = (state == 0 || counts.arrivals > 0) && (!folds || counts.has_labelled_arc);
      counts.copies = is_kept + counts.reached_by;
      each_epsilon(state, [&](Counts& dest) {
        if (folds) dest.arrivals = std::min<float>(dest.arrivals + counts.arrivals, all);
        dest.reached_by = std::min(dest.reached_by + counts.reached_by + (is_kept && !folds), max_copies);
      });
    }
  }

  const Automaton fsa_;
  std::vector<Counts> counts_;  // [state]
  std::vector<bool> folds_;  // [state] the present choices
  std::vector<int> epsilon_splits_, epsilon_dests_;  // [state][epsilon], without self-loops
  std::vector<int> order_;
};

}  // namespace fsa::host

#pragma once

#include <cmath>
#include <map>
#include <queue>
#include <tuple>
#include <vector>

#include "host/automaton.h"

namespace fsa::host {

// The best path for each of the k best sequences of labels, where label 0 spells nothing. Give every
// arc a label of its own for the k best paths.
//
// A candidate stands for all the sequences that share a prefix, and for the best path among them. The
// best candidate is followed to its end, and each label not taken on the way makes a new one. So the
// work is k sequences' worth of subset construction, however many paths tie or spell the same.
//
// Scores are held as losses against the best path: no arc's is negative, even where its score is positive.
class KBest {
 public:
  Rows paths;  // [path][arc]
  Buffer<int> counts;  // [fsa] of paths

  explicit KBest(int64_t max_arcs) : budget_{max_arcs, "k_best_paths", "ask for fewer paths"} {}

  // For each state of `fsa`: the best score from it to the end, and the arc that leads that way.
  void add(const Automaton& fsa, const double* to_end, const int* best_arcs, int k) {
    in_ = fsa, to_end_ = to_end, wanted_ = k;
    steps_.truncate(0), subsets_.truncate(0), candidates_.clear();
    reached_.assign(fsa.num_states, -1);
    if (k && fsa.num_states && to_end[0] > -INFINITY) candidates_.insert({0, {-1, -1}});
    while (!candidates_.empty()) {
      const auto [subset, step] = candidates_.begin()->second;
      candidates_.erase(candidates_.begin());
      --wanted_;
      const int begin = paths.values.size();
      for (int i = step; i >= 0; i = steps_[i].previous)
        if (steps_[i].arc >= 0) paths.values.push(steps_[i].arc);
      std::reverse(paths.values.data() + begin, paths.values.data() + paths.values.size());
      const int branch = paths.values.size() - (step >= 0);
      for (int state = step < 0 ? 0 : steps_[step].state; state != fsa.final_state();) {
        paths.values.push(best_arcs[state]);
        state = fsa.dests[best_arcs[state]];
      }
      paths.end_row();
      budget_.check(paths.values.size());
      if (wanted_) branch_off(subset, branch);
    }
    counts.push(k - wanted_);
  }

 private:
  struct Step {
    int state, arc, previous;  // `previous` is a step.
    double loss;
  };

  // The steps to every state that one prefix reaches.
  struct Subset {
    int begin, end;
  };

  // The prefix of a subset, and then the label of one more step.
  struct Candidate {
    int subset, step;
  };

  Step after(int step, int arc) const {
    const int dest = in_.dests[arc];
    const double loss = to_end_[steps_[step].state] - (in_.scores[arc] + to_end_[dest]);
    return {dest, arc, step, steps_[step].loss + (loss < 0 ? 0 : loss)};
  }

  // What loses this much cannot be among the paths still wanted.
  double limit() const { return int(candidates_.size()) < wanted_ ? INFINITY : candidates_.rbegin()->first; }

  // Follows the last path from position `begin`, where it leaves `subset`, and offers the other labels after it.
  void branch_off(int subset, int begin) {
    if (subset < 0) subset = close({{0, -1, -1, 0}});
    else list_moves(subset), subset = close(moves_with(in_.labels[paths.values[begin++]]));
    for (int i = begin; i < paths.values.size(); ++i) {
      const int taken = in_.labels[paths.values[i]];
      if (taken == 0) continue;
      list_moves(subset);
      for (size_t move = 0; move < moves_.size(); ++move) {
        const int label = in_.labels[moves_[move].arc];
        if (label != taken && (move == 0 || label != in_.labels[moves_[move - 1].arc])) offer(subset, moves_[move]);
      }
      subset = close(moves_with(taken));
    }
  }

  void offer(int subset, const Step& step) {
    if (step.loss >= limit()) return;
    candidates_.insert({step.loss, {subset, steps_.size()}});
    steps_.push(step);
    if (int(candidates_.size()) > wanted_) candidates_.erase(std::prev(candidates_.end()));
  }

  // The labelled arcs that leave a subset, by label and then best first.
  void list_moves(int subset) {
    interruption_point();
    budget_.check((steps_.size() - kFreeSteps) / 2);
    moves_.clear();
    const double worst = limit();
    for (int step = subsets_[subset].begin; step < subsets_[subset].end; ++step)
      for (int arc = in_.begin(steps_[step].state); arc < in_.end(steps_[step].state); ++arc)
        if (in_.labels[arc] != 0 && after(step, arc).loss < worst) moves_.push_back(after(step, arc));
    std::sort(moves_.begin(), moves_.end(), [&](const Step& a, const Step& b) {
      return std::tie(in_.labels[a.arc], a.loss, a.arc) < std::tie(in_.labels[b.arc], b.loss, b.arc);
    });
  }

  std::vector<Step> moves_with(int label) const {
    std::vector<Step> found;
    for (const Step& move : moves_)
      if (in_.labels[move.arc] == label) found.push_back(move);
    return found;
  }

  // The subset of these steps and of those that epsilons add to them, by Dijkstra's algorithm.
  int close(std::vector<Step> steps) {
    const auto worse = [](const Step& a, const Step& b) { return std::tie(a.loss, a.arc) > std::tie(b.loss, b.arc); };
    std::priority_queue queue(worse, std::move(steps));
    const int subset = subsets_.size(), begin = steps_.size();
    const double worst = limit();
    while (!queue.empty()) {
      const Step step = queue.top();
      queue.pop();
      if (std::exchange(reached_[step.state], subset) == subset) continue;
      steps_.push(step);
      for (int arc = in_.begin(step.state); arc < in_.end(step.state); ++arc) {
        if (in_.labels[arc] != 0 || reached_[in_.dests[arc]] == subset) continue;
        if (const Step next = after(steps_.size() - 1, arc); next.loss < worst) queue.push(next);
      }
    }
    subsets_.push({begin, steps_.size()});
    return subset;
  }

  static constexpr int kFreeSteps = 1 << 20;  // Beyond these, the search's memory counts against the budget.

  const Budget budget_;
  Automaton in_;
  const double* to_end_;
  int wanted_;
  Buffer<Step> steps_;
  Buffer<Subset> subsets_;
  std::multimap<double, Candidate> candidates_;  // By loss; no more than are wanted.
  std::vector<Step> moves_;
  std::vector<int> reached_;  // [state] the last subset that held it
};

}  // namespace fsa::host

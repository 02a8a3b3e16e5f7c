#pragma once

#include <cmath>
#include <queue>
#include <vector>

#include "host/buffer.h"

namespace fsa::host {

inline double log_add(double a, double b) {
  return a == -INFINITY ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Totals over the paths of a graph with cycles: for each state, over the paths that end there, each
// scored from the seed of the state where it begins. Scores are finite, and seeds finite or -inf.
//
// Strongly connected components are solved in topological order, so acyclic parts cost O(arcs).
// Within one, maxima are found by rounds of Dijkstra's algorithm, and log-sums by repeated sweeps.
class Distances {
 public:
  Buffer<double> totals;  // [state]
  Buffer<int> best_arcs;  // [state] tropical only: the arc by which its best path enters, or -1
  Buffer<int> unbounded;  // If there is no answer: the states of a cycle that gains, or of a sum that diverges.

  Distances(int num_states, int num_arcs, const int* sources, const int* dests, const double* scores,
            const double* seeds, bool log_semiring)
      : sources_(sources), dests_(dests), scores_(scores), splits_(num_states + 2), arcs_(num_arcs) {
    for (int arc = 0; arc < num_arcs; ++arc) ++splits_[sources[arc] + 2];
    for (int state = 0; state < num_states; ++state) splits_[state + 2] += splits_[state + 1];
    for (int arc = 0; arc < num_arcs; ++arc) arcs_[splits_[sources[arc] + 1]++] = arc;
    for (int state = 0; state < num_states; ++state) totals.push(seeds[state]), best_arcs.push(-1);
    find_components(num_states);
    marks_.assign(num_states, 0), last_turns_.assign(num_states, 0);
    if (log_semiring) pending_.resize(num_states);
    for (int end = int(order_.size()), begin; end > 0 && !unbounded.size(); end = begin) {
      for (begin = end - 1; begin > 0 && component_[order_[begin - 1]] == component_[order_[begin]];) --begin;
      states_.assign(order_.begin() + begin, order_.begin() + end);
      log_semiring ? sum_within() : maximize_within();
      pass_on(log_semiring);
    }
  }

 private:
  // A cycle whose float32 scores are meant to cancel must not gain by their rounding.
  static constexpr double kMargin = 1e-6;
  static constexpr double kNegligible = -32;  // A sweep that adds this log-fraction ends a sum.
  static constexpr int64_t kMaxWork = int64_t(1) << 30, kMinSweeps = 1000, kMaxSweeps = 1 << 22;

  template <class Visit>
  void each_arc(int state, Visit visit) const {
    interruption_point();
    for (int i = splits_[state]; i < splits_[state + 1]; ++i) visit(arcs_[i], dests_[arcs_[i]]);
  }

  // Tarjan's algorithm, from the seeded states and with a stack of its own. Components come out last first.
  void find_components(int num_states) {
    component_.assign(num_states, -1);
    std::vector<int> low(num_states, -1), open;
    struct Call {
      int state, next, number;
    };
    std::vector<Call> calls;
    int visited = 0;
    const auto enter = [&](int state) {
      calls.push_back({state, splits_[state], low[state] = visited++});
      open.push_back(state);
    };
    for (int root = 0; root < num_states; ++root) {
      if (low[root] < 0 && totals[root] > -INFINITY) enter(root);
      while (!calls.empty()) {
        interruption_point();
        Call& call = calls.back();
        const int state = call.state;
        if (call.next < splits_[state + 1]) {
          const int dest = dests_[arcs_[call.next]];
          if (low[dest] < 0) {
            enter(dest);  // The arc is looked at again on return.
            continue;
          }
          if (component_[dest] < 0) low[state] = std::min(low[state], low[dest]);
          ++call.next;
          continue;
        }
        for (; low[state] == call.number && component_[state] < 0; open.pop_back()) {
          component_[open.back()] = state;
          order_.push_back(open.back());
        }
        calls.pop_back();
      }
    }
  }

  // Among tied arcs the later wins, as in the kernel for acyclic graphs.
  void pass_on(bool log_semiring) {
    for (int state : states_) {
      each_arc(state, [&](int arc, int dest) {
        if (component_[dest] == component_[state]) return;
        const double score = totals[state] + scores_[arc];
        if (log_semiring) totals[dest] = log_add(totals[dest], score);
        else if (score > totals[dest] || (score == totals[dest] && arc > best_arcs[dest]))
          totals[dest] = score, best_arcs[dest] = arc;
      });
    }
  }

  // Rounds of Dijkstra's algorithm. A state that improves after its turn waits for the next round, so
  // there are no more rounds than Bellman-Ford would take, and just one if no score is positive.
  void maximize_within() {
    for (int state : states_)
      if (totals[state] > -INFINITY) waiting_.push_back(state);
    for (size_t updates = 0; !waiting_.empty();) {
      const int64_t round_start = turns_;
      for (int state : waiting_) queue_.push({totals[state], state});
      waiting_.clear();
      while (!queue_.empty()) {
        const int state = queue_.top().second;
        queue_.pop();
        if (last_turns_[state] > round_start) continue;
        last_turns_[state] = ++turns_;
        updates += relax_from(state, round_start);
      }
      if (updates >= states_.size() || (updates && waiting_.empty())) {
        if (find_gaining_cycle()) return;
        updates = 0;
      }
    }
  }

  // Returns the number of states that improve. Only parallel arcs win a tie: others could close a cycle.
  int relax_from(int state, int64_t round_start) {
    int updates = 0;
    each_arc(state, [&](int arc, int dest) {
      if (component_[dest] != component_[state]) return;
      const double score = totals[state] + scores_[arc];
      if (score == totals[dest] && best_arcs[dest] >= 0 && sources_[best_arcs[dest]] == state) best_arcs[dest] = arc;
      if (score <= totals[dest] + kMargin) return;
      totals[dest] = score, best_arcs[dest] = arc, ++updates;
      if (last_turns_[dest] > round_start) waiting_.push_back(dest);
      else queue_.push({score, dest});
    });
    return updates;
  }

  // Best arcs form a cycle only if it gains.
  bool find_gaining_cycle() {
    const auto previous = [&](int state) {
      const int arc = best_arcs[state];
      return arc >= 0 && component_[sources_[arc]] == component_[state] ? sources_[arc] : -1;
    };
    const int64_t first_walk = walks_ + 1;
    for (int state : states_) {
      for (++walks_; state >= 0 && marks_[state] < first_walk; state = previous(state)) marks_[state] = walks_;
      if (state < 0 || marks_[state] != walks_) continue;
      for (; marks_[state]; state = previous(state)) unbounded.push(state), marks_[state] = 0;
      std::reverse(unbounded.data(), unbounded.data() + unbounded.size());
      return true;
    }
    return false;
  }

  // Each sweep hands on what has reached a state since the last. That is a linear map with no negative
  // entry, so if nothing has shrunk between two sweeps, nothing ever will.
  void sum_within() {
    for (int state : states_) pending_[state] = totals[state];
    maximize_within();
    if (unbounded.size()) return;
    // In this order, one sweep covers the whole of every state's best path.
    std::sort(states_.begin(), states_.end(), [&](int a, int b) { return last_turns_[a] < last_turns_[b]; });
    int64_t work = 1;
    for (int state : states_) {
      totals[state] = -INFINITY;
      work += splits_[state + 1] - splits_[state];
    }
    std::vector<double> earlier;  // `pending_` at the last sweep whose number was a power of two
    for (int64_t sweep = 1; sweep <= std::clamp(kMaxWork / work, kMinSweeps, kMaxSweeps); ++sweep) {
      for (int state : states_)
        if (!hand_on(state)) return unbounded.push(state);
      bool settled = true, shrunk = earlier.empty();
      for (size_t i = 0; i < states_.size(); ++i) {
        settled &= pending_[states_[i]] < totals[states_[i]] + kNegligible;
        shrunk = shrunk || pending_[states_[i]] < earlier[i] - kMargin / 1000;
      }
      if (settled) return;
      if (!shrunk) break;
      if (sweep & (sweep - 1)) continue;
      earlier.clear();
      for (int state : states_) earlier.push_back(pending_[state]);
    }
    for (int state : states_) unbounded.push(state);
  }

  // Self-loops are a geometric series. False if it diverges.
  bool hand_on(int state) {
    if (pending_[state] == -INFINITY) return true;
    double loops = 0;
    each_arc(state, [&](int arc, int dest) { loops += dest == state ? std::exp(scores_[arc]) : 0; });
    if (loops >= 1) return false;
    const double amount = std::exchange(pending_[state], -INFINITY) - std::log1p(-loops);
    totals[state] = log_add(totals[state], amount);
    each_arc(state, [&](int arc, int dest) {
      if (dest != state && component_[dest] == component_[state])
        pending_[dest] = log_add(pending_[dest], amount + scores_[arc]);
    });
    return true;
  }

  const int *const sources_, *const dests_;
  const double* const scores_;
  std::vector<int> splits_, arcs_;  // [state][leaving arc]
  std::vector<int> component_;  // [state] -> its component's first state, or -1 if no seed reaches it
  std::vector<int> order_, states_;  // All that are reached, by component; those of the one being solved
  std::priority_queue<std::pair<double, int>> queue_;  // Of totals and their states
  std::vector<int> waiting_;  // For the next round
  std::vector<int64_t> last_turns_;  // [state] when its arcs were last relaxed
  int64_t turns_ = 0;
  std::vector<int64_t> marks_;  // [state] the last walk that passed it
  int64_t walks_ = 0;
  std::vector<double> pending_;
};

}  // namespace fsa::host

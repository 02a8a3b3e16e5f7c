// Sums over the paths of acyclic automata, and their gradients, in O(states + arcs).
#pragma once

#include "fsa/graphs.h"
#include "team/warp.h"

namespace fsa {

struct Tropical {
  static constexpr bool kSums = false;
};
struct Log {
  static constexpr bool kSums = true;
};

// One direction through a batch. Backward scores pull over leaving arcs, last level first;
// forward scores pull over the reversed batch, first level first.
struct Sweep {
  Graphs graphs;
  Span<const int> arcs;  // [position in `graphs`] -> arc; empty when they are the same
  Span<const int> order;  // As FindLevels leaves them.
  Span<const int> level_ends;
  Span<const int> num_levels;
  int backward;

  KERNEL int arc(int64 position) const {
    if constexpr (Team::size == 1) return arcs.size() ? arcs[position] : int(position);
    // Something is loaded either way, since a branch would keep the fetches of several arcs apart.
    const int listed = (arcs.size() ? arcs : graphs.dests)[position], mask = arcs.size() ? -1 : 0;
    return (listed & mask) | (int(position) & ~mask);
  }

  // Calls `visit(crew, state, positions)` level by level, with a barrier after each level.
  template <class Visit>
  KERNEL void each_state(Team& team, bool last_level_first, Visit visit) const {
    const Graph graph = graphs[team.index];
    const Span<const int> ends = graph.own(level_ends);
    const int count = num_levels[team.index];
    for (int step = 0; step < count; ++step) {
      const int level = last_level_first ? count - 1 - step : step;
      const Span<const int> states = graph.own(order).slice(level ? ends[level - 1] : 0, ends[level]);
      each_row(
          team, int(states.size()), [&](int i) { return graph.arcs(states[i]); },
          [&](auto& crew, int i, Range positions) { visit(crew, states[i], positions); });
    }
  }
};

// The score through an arc. No path stays no path, even over an arc of +inf or NaN.
KERNEL double extend(double path, double arc) { return path == -infinity() ? path : path + arc; }

// Each state pulls from its neighbours, so each score has one writer.
template <class Score, class Semiring, class Width>
struct PathScores {
  Sweep sweep;
  Span<const Score> scores;  // [arc]
  Span<double> state_scores;  // [state]
  Span<int> best_arcs;  // [state] tropical only: the last of its best arcs, or -1

  KERNEL void operator()(Team& team) const {
    const Graph graph = sweep.graphs[team.index];
    const Span<double> own = graph.own(state_scores);
    const int origin = sweep.backward ? graph.final_state() : 0;
    sweep.each_state(team, sweep.backward, [&](auto& crew, int state, Range positions) {
      const auto through = [&](int i) { return extend(own[sweep.graphs.dests[i]], scores[sweep.arc(i)]); };
      double total = -infinity();
      each_fetched<4>(crew, positions, through, [&](int, double score) { total = Max()(total, score); });
      total = crew.reduce(total, Max());
      if constexpr (Semiring::kSums) {
        if (positions.size() > 1 && fabs(total) < infinity()) {
          double sum = 0;
          each_fetched<4>(crew, positions, through, [&](int, double score) { sum += exp(score - total); });
          total += log(crew.reduce(sum, Plus()));
        }
      } else {
        int best = -1;
        each_fetched<4>(crew, positions, through, [&](int i, double score) {
          if (total > -infinity() && score == total) best = larger(best, sweep.arc(i));
        });
        best = crew.reduce(best, Max());
        if (crew.rank == 0) graph.own(best_arcs)[state] = best;
      }
      if (crew.rank == 0) own[state] = state == origin ? 0.0 : total;
    });
  }
};

// Walks the levels the other way. Each state hands its gradient to its arcs in proportion to their
// share of its score, and they pass it on. A state with no path has no gradient to give.
template <class Score, class Semiring, class Width>
struct PathScoresGrad {
  Sweep sweep;
  Span<const Score> scores;
  Span<const double> state_scores;
  Span<const int> best_arcs;
  Span<double> state_grads;  // [state] on entry the gradient of `state_scores`; then scratch
  Span<Score> arc_grads;  // [arc]

  KERNEL void operator()(Team& team) const {
    const Graph graph = sweep.graphs[team.index];
    const Span<const double> own = graph.own(state_scores);
    const Span<double> grads = graph.own(state_grads);
    sweep.each_state(team, !sweep.backward, [&](auto& crew, int state, Range positions) {
      const double total = own[state], grad = total == -infinity() ? 0.0 : grads[state];
      struct Way { int arc, neighbour; double score; };
      const auto way = [&](int i) {
        const int arc = sweep.arc(i), neighbour = sweep.graphs.dests[i];
        return Way{arc, neighbour, Semiring::kSums ? extend(own[neighbour], scores[arc]) : 0.0};
      };
      const int best = Semiring::kSums ? -1 : graph.own(best_arcs)[state];
      each_fetched<4>(crew, positions, way, [&](int, Way via) {
        double flow = 0;
        if constexpr (Semiring::kSums) {
          if (grad != 0) flow = grad * exp(via.score - total);
        } else {
          if (via.arc == best) flow = grad;
        }
        arc_grads[via.arc] = Score(flow);
        if (flow != 0) atomic_add(grads[via.neighbour], flow);
      });
    });
  }
};

// Solves the linear system of fsa/algorithms/flows.py, for derivatives beyond the first.
struct LinearSweep {
  Sweep sweep;
  Span<const double> shares;  // [arc]
  int pulls;
  Span<double> values;  // [state]

  KERNEL void operator()(Team& team) const {
    const Span<double> own = sweep.graphs[team.index].own(values);
    sweep.each_state(team, bool(sweep.backward) == bool(pulls), [&](auto& crew, int state, Range positions) {
      double sum = 0;
      EACH_IN(crew, i, positions.begin, positions.end) {
        const double share = shares[sweep.arc(i)];
        if (share != 0 && pulls) sum += share * own[sweep.graphs.dests[i]];
        if (share != 0 && !pulls) atomic_add(own[sweep.graphs.dests[i]], share * own[state]);
      }
      sum = crew.reduce(sum, Plus());
      if (crew.rank == 0 && pulls) own[state] += sum;
    });
  }
};
REGISTER(LinearSweep);

#define REGISTER_PATH_SCORES(...)    \
  REGISTER(PathScores<__VA_ARGS__>); \
  REGISTER(PathScoresGrad<__VA_ARGS__>)
REGISTER_PATH_SCORES(float, Tropical, PlainTeam);
REGISTER_PATH_SCORES(float, Log, PlainTeam);
REGISTER_PATH_SCORES(double, Tropical, PlainTeam);
REGISTER_PATH_SCORES(double, Log, PlainTeam);
REGISTER_PATH_SCORES(float, Tropical, WideTeam);
REGISTER_PATH_SCORES(float, Log, WideTeam);

}  // namespace fsa

#pragma once

#include "fsa/graphs.h"

namespace fsa {

// The best path of each utterance through its graph, in O(frames * arcs), with a back-pointer for each
// state and step. Of equal ways into a state the later arc wins, so the order of entering arcs is free.
template <class Real>
struct Viterbi {
  Graphs entering;
  Span<const int> arcs;  // [position]
  Span<const int> labels;  // [position]
  Span<const double> scores;  // [position]
  Span<const int> graph_of;  // [utterance]
  Span<const Real> log_probs;  // [row][class]
  int64 num_classes;
  Span<const int> step_splits;  // [utterance + 1]
  Span<const int> step_rows;  // [step] -1 for a last step
  Span<double> best;  // [lane][2][max_states]
  int64 max_states;
  Span<int> pointers;  // [lane][room], as [step][state] -> position
  int64 room;
  Span<int> path;  // [step] -> arc; -1 on entry, and still where there is no path
  Span<double> totals;  // [utterance] NaN if a score that was read is NaN or +inf

  KERNEL void operator()(Team& team) const {
    const Graph graph = entering[graph_of[team.index]];
    const int first = step_splits[team.index], num_steps = step_splits[team.index + 1] - first;
    const int num_states = graph.num_states();
    const Span<int> back = pointers.row(team.lane, room);
    const auto layer = [&](int t) { return best.row(2 * int64(team.lane) + t % 2, max_states); };
    EACH(state, num_states) layer(0)[state] = state == 0 ? 0 : -infinity();
    team.sync();
    int spoiled = 0;
    for (int t = 0; t < num_steps; ++t)
      spoiled |= advance(team, graph, step_rows[first + t], layer(t), layer(t + 1), back.row(t, num_states));
    spoiled = team.reduce(spoiled, BitOr());
    if (team.rank != 0) return;
    const double total = num_states ? layer(num_steps)[graph.final_state()] : -infinity();
    totals[team.index] = spoiled ? infinity() - infinity() : total;
    if (spoiled || !(total > -infinity())) return;
    for (int t = num_steps - 1, state = graph.final_state(); t >= 0; --t) {
      const int position = back.row(t, num_states)[state];
      path[first + t] = arcs[position];
      state = entering.dests[position];
    }
  }

  // Labels are checked in Python, but can be edited without a trace.
  KERNEL Real log_prob(int row, int label) const {
    return uint64(label) < uint64(num_classes) ? log_probs[row * num_classes + label] : infinity();
  }

  // One step. Returns whether this worker met NaN or +inf, and ends with a barrier.
  KERNEL int advance(Team& team, Graph graph, int row, Span<double> before, Span<double> after, Span<int> back) const {
    int spoiled = 0;
    const auto open = [&](int64 state) { return graph.arcs(state); };
    each_range(team, graph.num_states(), open, [&](auto& crew, int64 state, Range range) {
      const bool in_turn = (state == graph.final_state()) == (row < 0);
      double top = -infinity();
      int64 winner = -1;  // Arc and position, ordered by arc.
      EACH_IN(crew, position, range.begin, in_turn ? range.end : range.begin) {
        const double step = scores[position] + (row < 0 ? 0 : log_prob(row, labels[position]));
        const double score = before[entering.dests[position]] + step;
        const int64 candidate = int64(arcs[position]) << 32 | position;
        spoiled |= !(step < infinity());
        winner = score > top ? candidate : score == top ? larger(winner, candidate) : winner;
        top = larger(top, score);
      }
      const double overall = crew.reduce(top, Max());
      winner = crew.reduce(top == overall ? winner : -1, Max());
      if (crew.rank != 0) return;
      after[state] = overall;
      back[state] = int(winner & kMaxInt);
    });
    return spoiled;
  }
};
REGISTER(Viterbi<float>);
REGISTER(Viterbi<double>);

}  // namespace fsa

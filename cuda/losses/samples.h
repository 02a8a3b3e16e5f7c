// Random paths of a graph intersected with an utterance's frames, each as likely as the exponential of its score.
#pragma once

#include "losses/steps.h"

namespace fsa {

// A team takes an utterance. It finds the chance of ending from each state before each step, and then each worker
// walks some paths from the start.
struct DenseSamples {
  DenseBatch batch;
  DenseScores scores;
  Graphs graphs;
  int num_samples;
  Span<const double> draws;  // [utterance][sample][step], each in [0, 1)
  Span<int> scratch;  // [lane][room]
  int64 room;
  Span<double> totals;  // [utterance]
  Span<int> paths;  // As `draws`: the arc taken. -1 on entry, and still where there is no path.

  using Number = Chance<double>;

  KERNEL void operator()(Team& team) const {
    SHARED(Stage, stage);
    StepChances<Number> steps(batch, {team.index, team.index + 1});
    const Layout& graph = steps.graph;
    double total = graph.num_states ? not_a_number() : -infinity();
    if (graph.num_states && batch.has_room(graph)) {
      Room left{scratch.row(team.lane, room)};
      steps.weights.all = left.take<Number>(3ll * graph.num_arcs);
      steps.emissions = left.take<Number>(int64(steps.num_steps) * graph.num_columns);
      const Span<Number> to_end = left.take<Number>((steps.num_steps + 1ll) * graph.num_states);
      const Span<Number> onward = left.take<Number>(graph.num_nodes);
      total = sum_backward(team, steps, to_end, onward, stage, false);
      team.sync();  // All have read the total.
      if (is_beyond(total, kMaxDoubleTotal)) sum_backward(team, steps, to_end, onward, stage, true);
      EACH(sample, total > -infinity() ? num_samples : 0) walk(steps, to_end, sample);
    }
    if (team.rank == 0) totals[steps.utterances[0]] = total;
  }

  // Fills `to_end`, [step + 1][state], and returns the total.
  KERNEL double sum_backward(Team& team, const StepChances<Number>& steps, Span<Number> to_end, Span<Number> onward,
                             Stage& stage, bool soften) const {
    const Layout& graph = steps.graph;
    steps.weights.fill(team, graph, scores, Costs{}, soften);
    const Span<Number> last = to_end.row(steps.num_steps, graph.num_states);
    EACH(state, graph.num_states) last[state] = state == graph.num_states - 1 ? Number::one() : Number::zero();
    if (steps.read_frames(team, batch, scores, Costs{}, soften)) return not_a_number();
    const auto leaving = steps.weights.leaving(graph, stage);
    for (int t = steps.num_steps - 1; t >= 0; --t) {
      interruption_point();
      const Span<Number> before = to_end.row(t, graph.num_states), after = to_end.row(t + 1, graph.num_states);
      EACH(node, graph.num_nodes)
        onward[node] = after[graph.node_states[node]] * steps.emissions_at(t)[graph.node_columns[node]];
      team.sync();
      leaving.multiply(team, onward, Ones(), [&](int state, const Number& sum) { before[state] = sum; });
    }
    return to_end[0].to_log();
  }

  KERNEL void walk(const StepChances<Number>& steps, Span<Number> to_end, int64 sample) const {
    interruption_point();
    const Layout& graph = steps.graph;
    const Graph arcs_of = graphs[batch.num_graphs > 1 ? steps.utterances[0] : 0];
    const int64 first = steps.segments[0].first_step * num_samples + sample * steps.num_steps;
    for (int t = 0, state = 0; t < steps.num_steps; ++t) {
      const Number per_total = to_end.row(t, graph.num_states)[state].inverse();
      const Range arcs = arcs_of.arcs(state);
      double left = draws[first + t];
      int chosen = -1;  // Should rounding leave some of the draw over, it is the last arc that has a chance.
      for (int arc = arcs.begin; arc < arcs.end && left >= 0; ++arc) {
        const int i = arc - graph.first_arc;
        const Number step = steps.weights.of_arcs()[i] * steps.emissions_at(t)[graph.node_columns[graph.arc_nodes[i]]];
        const Number through = to_end.row(t + 1, graph.num_states)[graphs.dests[arc]] * step;
        const double chance = (through * per_total).plain();
        if (chance > 0 || (chosen < 0 && through.twos > -infinity())) chosen = arc;
        left -= chance;
      }
      if (chosen < 0) return;
      paths[first + t] = chosen, state = graphs.dests[chosen];
    }
  }
};
REGISTER(DenseSamples);

}  // namespace fsa

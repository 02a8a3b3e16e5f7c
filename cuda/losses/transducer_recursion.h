#pragma once

#include "losses/transducer_nodes.h"
#include "team/simd.h"

namespace fsa {

// The log of the sum over one utterance's paths, and each arc's occupancy, in O(nodes of the layout).
//
// Nodes are taken in waves: anti-diagonals if `emit` stays in its frame, and frames if it moves on.
// Either way, node s of a wave leads to nodes s and s + 1 of the next. Going forward, scores are summed
// in double and each arc is left its share of its destination's score. Going back, a node's occupancy is
// handed to its entering arcs by those shares, which needs no exponential and no stored scores.
template <class Real, class Layout>
struct TransducerRecursion {
  Layout layout;
  Span<const Boundary> boundaries;
  Span<const Real> emit;
  Span<const Real> blank;
  int skew;  // 1 for anti-diagonals, 0 for frames
  int max_waves;
  int max_nodes;  // In a wave, and one more.
  Span<int> wave_ends;  // Scratch, [lane][wave][2]
  Span<double> sums;  // Scratch, [lane][3][node]
  Span<Real> shares;  // Scratch, [lane][2][node]
  Span<Real> totals;  // [utterance]
  int wants_occupancy;
  Span<Real> emit_occupancy;  // Zeros on entry.
  Span<Real> blank_occupancy;  // Zeros on entry.

  // Smaller occupancies count as 0, which keeps slow subnormal numbers out of every gradient.
  static constexpr double kNegligible = sizeof(Real) == 4 ? 1e-25 : 1e-250;

  // In a wave, `node` counts the symbols emitted since s_begin.
  KERNEL NodeArcs arcs(const Team& team, const Boundary& box, int wave, int node) const {
    return layout.arcs(team.index, box, box.s_begin + node, box.t_begin + wave - skew * node);
  }

  // Drops the dead ends from either end of a wave, which is what confines the work to a band.
  KERNEL Range trimmed(const Team& team, const Boundary& box, int wave, Range nodes) const {
    const auto is_dead_end = [&](int node) {
      const NodeArcs leaving = arcs(team, box, wave, node);
      return leaving.emit < 0 && leaving.blank < 0;
    };
    nodes.end = smaller(nodes.end, box.s_end - box.s_begin + 1);
    while (nodes.size() > 0 && is_dead_end(nodes.begin)) ++nodes.begin;
    while (nodes.size() > 0 && is_dead_end(nodes.end - 1)) --nodes.end;
    return nodes;
  }

  // Adds the two ways into each node of a wave.
  KERNEL void merge(Team& team, Range nodes) const {
    const auto part = [&](auto all, int row) { return all.row(row, max_nodes).slice(nodes.begin, nodes.end); };
    const auto scores = part(sums, 3 * team.lane);
    const auto by_emit = part(sums, 3 * team.lane + 1), by_blank = part(sums, 3 * team.lane + 2);
    const auto emit_share = part(shares, 2 * team.lane), blank_share = part(shares, 2 * team.lane + 1);
    EACH_SIMD(i, nodes.size()) {
      const double x = by_emit[i], y = by_blank[i];
      const Real lead = Real(x == y ? 0.0 : x - y);  // Two infinities tie.
      const Real ratio = simd_exp(lead > 0 ? -lead : lead), greater = 1 / (1 + ratio), lesser = ratio * greater;
      // The second term restores what 1 + ratio rounds away, which would add up over a long utterance.
      scores[i] = larger(x, y) + double(simd_log(1 + ratio) + (ratio - ((1 + ratio) - 1)) * greater);
      emit_share[i] = lead > 0 ? greater : lesser;
      blank_share[i] = lead > 0 ? lesser : greater;
    }
  }

  // Returns the total. `wave` counts the waves done, since a band may cut every path short.
  KERNEL double forward(Team& team, const Boundary& box, int num_waves, int& wave) const {
    const auto scores = sums.row(3 * team.lane, max_nodes);
    const auto by_emit = sums.row(3 * team.lane + 1, max_nodes), by_blank = sums.row(3 * team.lane + 2, max_nodes);
    const auto emit_share = shares.row(2 * team.lane, max_nodes);
    const auto blank_share = shares.row(2 * team.lane + 1, max_nodes);
    const auto ends = wave_ends.row(team.lane, 2 * int64(max_waves));
    if (team.rank == 0) scores[0] = 0;
    team.sync();
    Range nodes{0, 1};
    for (wave = 0; wave < num_waves; ++wave) {
      interruption_point();
      nodes = trimmed(team, box, wave, nodes);
      if (nodes.size() <= 0) return -infinity();
      if (team.rank == 0) {
        ends[2 * int64(wave)] = nodes.begin, ends[2 * int64(wave) + 1] = nodes.end;
        by_emit[nodes.begin] = by_blank[nodes.end] = -infinity();
      }
      EACH_IN(team, node, nodes.begin, nodes.end) {
        const NodeArcs leaving = arcs(team, box, wave, int(node));
        by_emit[node + 1] = leaving.emit < 0 ? -infinity() : scores[node] + emit[leaving.emit];
        by_blank[node] = leaving.blank < 0 ? -infinity() : scores[node] + blank[leaving.blank];
      }
      team.sync();  // A node's two ways in come from different workers.
      merge(team, {nodes.begin, nodes.end + 1});
      team.sync();  // And so do the shares of its two ways out.
      if (wants_occupancy) {
        EACH_IN(team, node, nodes.begin, nodes.end) {
          const NodeArcs leaving = arcs(team, box, wave, int(node));
          if (leaving.emit >= 0) emit_occupancy[leaving.emit] = emit_share[node + 1];
          if (leaving.blank >= 0) blank_occupancy[leaving.blank] = blank_share[node];
        }
      }
      ++nodes.end;
    }
    const int last = box.s_end - box.s_begin;
    return nodes.begin <= last && last < nodes.end ? scores[last] : -infinity();
  }

  // `at_end` is the occupancy of the last node.
  KERNEL void backward(Team& team, const Boundary& box, int waves_done, double at_end) const {
    const auto ends = wave_ends.row(team.lane, 2 * int64(max_waves));
    auto later = sums.row(3 * team.lane + 1, max_nodes), current = sums.row(3 * team.lane + 2, max_nodes);
    Range later_nodes{box.s_end - box.s_begin, box.s_end - box.s_begin + 1};
    if (team.rank == 0) later[later_nodes.begin] = at_end;
    for (int wave = waves_done - 1; wave >= 0; --wave) {
      interruption_point();
      team.sync();  // This wave reads what the later one wrote, and overwrites what it read.
      const Range nodes{ends[2 * int64(wave)], ends[2 * int64(wave) + 1]};
      const auto hand_back = [&](Real& share, int64 dest) {
        const double whole = later_nodes.begin <= dest && dest < later_nodes.end ? later[dest] : 0;
        const double part = whole == 0 ? 0 : whole * share;  // Off every path, even NaN has no share.
        const double kept = part < kNegligible ? 0 : part;
        share = Real(smaller(kept, 1.0));
        return kept;
      };
      EACH_IN(team, node, nodes.begin, nodes.end) {
        const NodeArcs leaving = arcs(team, box, wave, int(node));
        current[node] = (leaving.emit < 0 ? 0 : hand_back(emit_occupancy[leaving.emit], node + 1)) +
                        (leaving.blank < 0 ? 0 : hand_back(blank_occupancy[leaving.blank], node));
      }
      const auto spare = later;
      later = current, current = spare, later_nodes = nodes;
    }
  }

  KERNEL void operator()(Team& team) const {
    const Boundary box = boundaries[team.index];
    const int num_waves = box.t_end - box.t_begin + skew * (box.s_end - box.s_begin);
    int waves_done;
    const double total = forward(team, box, num_waves, waves_done);
    if (team.rank == 0) totals[team.index] = Real(total);
    if (wants_occupancy) backward(team, box, waves_done, total == -infinity() ? 0 : total != total ? total : 1);
  }
};
REGISTER_SIMD(TransducerRecursion<float, GridLayout>);
REGISTER_SIMD(TransducerRecursion<double, GridLayout>);
REGISTER_SIMD(TransducerRecursion<float, BandLayout>);
REGISTER_SIMD(TransducerRecursion<double, BandLayout>);

}  // namespace fsa

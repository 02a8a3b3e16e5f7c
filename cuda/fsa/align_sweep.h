// Viterbi over a window of a transcript's nodes, which moves on with the frames. Scores are relative to
// each frame's best class, so they only fall along a path, in floating point too.
//
// A sweep keeps a checkpoint every `interval` frames. Its path is traced one interval at a time, last
// first, by replaying the few nodes that lead to where the path is known to arrive.
#pragma once

#include "team/simd.h"

namespace fsa {

// A batch of transcripts, with a node for each token, in topological order. An utterance's first node
// is its start and its last is its end; neither reads a frame. A node follows the one before it, unless
// it is a junction, which lists those that it follows and may charge for entry. Node 0 is in no utterance.
struct TranscriptNodes {
  Span<const int> splits;  // [utterance + 1]
  Span<const int> labels;  // [node]
  Span<const int> reach;  // [node] one past the last node that follows it or an earlier node
  Span<const int> junctions_before;  // [node + 1]
  Span<const int> junctions;  // [junction] its node
  Span<const double> entry_scores;  // [junction] added on moving into it; at most 0
  Span<const int> source_splits;  // [junction + 1]
  Span<const int> sources;  // [junction][source]
};

// The scores of the nodes from `base` on, between two frames. Paths go on only from the `live` nodes. Once
// the layer is sealed, the node before those and all the others that they reach hold -inf.
struct Layer {
  Span<double> cells;
  int base;
  Range live;

  KERNEL double& on(int node) const { return cells[node - base]; }  // The last frame read the node's token.
  KERNEL double& after(int node) const { return cells[cells.size() / 2 + (node - base)]; }  // It read a blank.
  KERNEL double best(int node) const { return larger(on(node), after(node)); }
  KERNEL bool has(int node) const { return live.begin <= node && node < live.end; }
};

struct Place {
  double score;
  int node;
  bool is_on;
};

// One utterance's sweeps. Every worker holds the same copy and calls the same methods.
template <class Real>
struct Sweeper {
  static constexpr int kTrimEvery = 8;
  static constexpr double kLowestDouble = -1.7976931348623157e308;

  Team& team;
  const TranscriptNodes& nodes;
  int start, end, blank, num_frames, interval, longest_step;
  int64 num_classes;
  Span<const Real> log_probs, tops;  // [frame][class], and [frame] its largest
  Span<double> cells;  // Two whole layers to sweep with, one for each checkpoint, and then the replay's.
  Span<int> bounds;  // The live range of each of those layers.
  Span<double> peaks;  // [frame] the best score after it, for the frames where a sweep applied its beam
  Span<double> path_scores;  // [frame] the traced path's score after it
  Span<int> path;  // [frame] the node whose token it reads; 0 for a blank

  KERNEL static double never() { return -double(infinity()); }
  KERNEL int num_intervals() const { return int((int64(num_frames) + interval - 1) / interval); }
  KERNEL Layer whole_layer(int i, Range live) const {
    return {cells.row(i, 2 * int64(end - start + 1)), start - 1, live};
  }
  KERNEL Layer replay_layer(int i, int base, Range live) const {
    const int64 whole = end - start + 1, width = smaller(whole, int64(interval) * longest_step + 2);
    return {cells.slice(2 * whole * (2 + num_intervals()), cells.size()).row(i, 2 * width), base, live};
  }
  KERNEL Range live_of(int64 i) const { return {bounds[2 * i], bounds[2 * i + 1]}; }
  KERNEL void note_live(int64 i, Range live) const {
    if (team.rank == 0) bounds[2 * i] = live.begin, bounds[2 * i + 1] = live.end;
  }
  KERNEL Range widened(Range live, int limit) const { return {live.begin, smaller(nodes.reach[live.end - 1], limit)}; }

  // Clears the cells beside the live ones, which the next step reads. Ends with a barrier.
  KERNEL void seal(const Layer& layer, int limit) const {
    if (team.rank == 0) layer.on(layer.live.begin - 1) = layer.after(layer.live.begin - 1) = never();
    EACH_IN(team, node, layer.live.end, widened(layer.live, limit).end) layer.on(node) = layer.after(node) = never();
    team.sync();
  }

  KERNEL void copy(const Layer& from, const Layer& to) const {
    EACH_IN(team, node, to.live.begin, to.live.end) to.on(node) = from.on(node), to.after(node) = from.after(node);
  }

  // The best place from which to move on to `node`. Ties go to the first.
  KERNEL Place best_source(const Layer& layer, int node) const {
    Place best{never(), start, false};
    const int junction = nodes.junctions_before[node];
    const bool is_junction = nodes.junctions_before[node + 1] > junction;
    Range listed{0, 1};
    if (is_junction) listed = {nodes.source_splits[junction], nodes.source_splits[junction + 1]};
    for (int i = listed.begin; i < listed.end; ++i) {
      const int source = is_junction ? nodes.sources[i] : node - 1;
      if (!layer.has(source)) continue;
      if (layer.after(source) > best.score) best = {layer.after(source), source, false};
      const bool may_join = nodes.labels[source] != nodes.labels[node];  // Equal tokens need a blank between them.
      if (may_join && layer.on(source) > best.score) best = {layer.on(source), source, true};
    }
    return best;
  }

  KERNEL double entry_score(int node) const {
    const int junction = nodes.junctions_before[node];
    return nodes.junctions_before[node + 1] > junction ? nodes.entry_scores[junction] : 0;
  }

  // Reads frame `t`, for the nodes below `limit`. Ends with a barrier.
  KERNEL void step(const Layer& from, Layer& to, int t, int limit) const {
    const Span<const Real> row = log_probs.row(t, num_classes);
    const double top = tops[t], blank_score = row[blank] - top;
    const Range live = to.live = widened(from.live, limit);
    // All as if none were a junction. Position i + 1 of these is node live.begin + i.
    const int64 first = live.begin - 1 - from.base, half = from.cells.size() / 2, count = live.size() + 1;
    const Span<const int> labels = nodes.labels.slice(live.begin - 1, live.end);
    const Span<double> on = from.cells.slice(first, first + count), next_on = to.cells.slice(first, first + count);
    const Span<double> after = from.cells.slice(half + first, half + first + count);
    const Span<double> next_after = to.cells.slice(half + first, half + first + count);
    EACH_SIMD(i, live.size()) {
      const double stay = on[i + 1], before = on[i], joined = labels[i] != labels[i + 1] ? before : stay;
      next_on[i + 1] = larger(larger(stay, after[i]), joined) + (row[labels[i + 1]] - top);
      next_after[i + 1] = larger(stay, after[i + 1]) + blank_score;
    }
    const Range junctions{nodes.junctions_before[live.begin], nodes.junctions_before[live.end]};
    if (junctions.size()) team.sync();  // A junction's score is written again, by another worker.
    EACH_IN(team, junction, junctions.begin, junctions.end) {
      const int node = nodes.junctions[junction];
      const double entering = best_source(from, node).score + nodes.entry_scores[junction];
      to.on(node) = larger(from.on(node), entering) + (row[nodes.labels[node]] - top);
    }
    seal(to, limit);
  }

  // How many live nodes in a row, from `edge` on in `direction`, are below `floor`. A barrier.
  KERNEL int num_below(const Layer& layer, int edge, int direction, double floor) const {
    const int count = layer.live.size();
    for (int64 base = 0; base < count; base += team.size) {
      const int64 i = base + team.rank;
      const bool stays = i < count && layer.best(int(edge + direction * i)) >= floor;
      const int first = team.reduce(stays ? int(i) : count, Min());
      if (first < count) return first;
    }
    return count;
  }

  // Narrows the live range to the nodes from the first to the last that reach `floor`, and are possible at all.
  // Ends with a barrier.
  KERNEL void trim(Layer& layer, double floor, int limit) const {
    floor = larger(floor, kLowestDouble);
    layer.live.begin += num_below(layer, layer.live.begin, 1, floor);
    layer.live.end -= num_below(layer, layer.live.end - 1, -1, floor);
    seal(layer, limit);
  }

  // The best way to the end that stays above `floor` and within `beam` of the best, or a worse one, or -inf.
  KERNEL Place sweep(double floor, double beam) const {
    team.sync();  // The last sweep's result has been read.
    Layer layer = whole_layer(0, {start, start + 1});
    if (team.rank == 0) layer.on(start) = never(), layer.after(start) = 0;
    seal(layer, end);
    for (int t = 0; t < num_frames; ++t) {
      interruption_point();
      if (t % interval == 0) {
        copy(layer, whole_layer(2 + t / interval, layer.live));
        note_live(t / interval, layer.live);
      }
      Layer next = whole_layer(1 - t % 2, {});
      step(layer, next, t, end);
      layer = next;
      if ((t + 1) % kTrimEvery) continue;
      double best = never();
      if (beam < infinity()) {
        EACH_IN(team, node, layer.live.begin, layer.live.end) best = larger(best, layer.best(node));
        best = team.reduce(best, Max());
        if (team.rank == 0) peaks[t] = best;
      }
      trim(layer, larger(floor, best - beam), end);
      if (layer.live.size() == 0) return {never(), start, false};
    }
    return best_source(layer, end);
  }

  // Fills in the path for one interval, which it leaves at `place`, and returns where it enters.
  KERNEL Place trace_interval(int index, Place place) const {
    const int first = index * interval, count = smaller(interval, num_frames - first), limit = place.node + 1;
    const int64 first_slot = num_intervals();
    team.sync();  // The last replay has been read, and the checkpoints written.
    const Layer saved = whole_layer(2 + index, live_of(index));
    const int begin = int(larger<int64>(saved.live.begin, place.node - int64(count) * longest_step));
    Layer layer = replay_layer(0, begin - 1, {begin, smaller(saved.live.end, limit)});
    copy(saved, layer);
    team.sync();  // Trimming reads the copy.
    for (int i = 0; i < count; ++i) {
      interruption_point();
      if (i % kTrimEvery == 0) trim(layer, place.score, limit);
      note_live(first_slot + i, layer.live);
      Layer next = replay_layer(i + 1, begin - 1, {});
      step(layer, next, first + i, limit);
      layer = next;
    }
    for (int i = count - 1; i >= 0; --i) {  // All workers walk back together, so that each knows the place.
      const int node = place.node;
      if (team.rank == 0) path[first + i] = place.is_on ? node : 0, path_scores[first + i] = place.score;
      layer = replay_layer(i, begin - 1, live_of(first_slot + i));
      const Place on{layer.has(node) ? layer.on(node) : never(), node, true};
      if (place.is_on) {
        const Place source = best_source(layer, node);
        place = source.score + entry_score(node) > on.score ? source : on;
      } else {
        place = layer.after(node) >= on.score ? Place{layer.after(node), node, false} : on;
      }
    }
    return place;
  }

  // Fills in the path that the last sweep found, which ends at `place`. Ends with a barrier.
  KERNEL void trace(Place place) const {
    for (int index = num_intervals() - 1; index >= 0; --index) place = trace_interval(index, place);
    team.sync();
  }
};

}  // namespace fsa

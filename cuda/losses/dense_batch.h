// A batch of utterances with their graphs, as the kernels of sums over frames take it, and the gradients that they all
// share. An utterance of T frames takes T + 1 *steps*, the last over the label -1 alone. Its posteriors go into
// *cells*, [step][column].
#pragma once

#include "losses/formats.h"
#include "losses/layout.h"

namespace fsa {

// Beyond the first total, a float32 exponent is no longer a whole number, and beyond the second nor is a float64 one.
// There, every path takes a mask such as -1e30, which hides the other scores, so posteriors are found with it
// *softened*.
constexpr double kMaxFloatTotal = 0x1p21, kMaxDoubleTotal = 0x1p50;
constexpr double kSoftMask = -1e11;  // It rules a path out, and yet 10,000 of it are within kMaxDoubleTotal.

KERNEL bool is_beyond(double total, double limit) { return fabs(total) > limit && fabs(total) < infinity(); }
KERNEL double softened(double score, bool soften) {
  return soften && score > -infinity() ? larger(score, kSoftMask) : score;
}
KERNEL double not_a_number() { return infinity() - infinity(); }

struct Segment {
  int64 first_row;  // In the output as [row][class].
  int64 first_step;
  int duration;
  bool is_valid;
};

// With `lengths` in place of `table`, the batch is padded, and the host has not seen them.
struct DenseBatch {
  Span<int> layouts;
  Span<const int64> table;  // [4][utterance] first rows, durations, first steps; and the utterances, longest first
  Span<const int64> lengths;  // [utterance]
  int64 num_frames;  // Of a sequence of the output.
  int64 num_classes;
  int count;
  int num_graphs;  // 1, or `count`
  int max_nodes;  // These two size the memory. Only labels that were edited without a trace can pass them.
  int max_columns;

  KERNEL int ranked(int rank) const { return table.size() ? int(table[3 * int64(count) + rank]) : rank; }

  KERNEL Segment segment(int i) const {
    if (table.size()) return {table[i], table[2 * int64(count) + i], int(table[int64(count) + i]), true};
    const bool is_valid = uint64(lengths[i]) <= uint64(num_frames);
    return {i * num_frames, i * (num_frames + 1), int(is_valid ? lengths[i] : num_frames), is_valid};
  }
  KERNEL Layout graph_of(int utterance) const {
    const int graph = num_graphs > 1 ? utterance : 0;
    return {layouts, num_graphs, graph, view_as<LayoutHeader>(layouts)[graph]};
  }
  KERNEL bool has_room(const Layout& graph) const {
    return graph.num_nodes <= max_nodes && graph.num_columns <= max_columns;
  }
  KERNEL bool has_class(int label) const { return uint64(label) < uint64(num_classes); }
  KERNEL int64 first_cell(const Segment& segment, int64 t) const { return (segment.first_step + t) * max_columns; }
  // Where an utterance has its count for each arc.
  KERNEL int64 first_count(int utterance, const Layout& graph) const {
    return num_graphs > 1 ? graph.first_arc : int64(utterance) * graph.num_arcs;
  }
};

// A number for each frame and class, and one for each arc. They are read where they lie.
struct StepValues {
  AnyFloats frames;  // [sequence][frame][class], at these strides
  int64 sequence_stride;
  int64 frame_stride;
  int64 class_stride;
  AnyFloats arcs;

  KERNEL int64 start_of(const DenseBatch& batch, int64 row) const {
    return row / batch.num_frames * sequence_stride + row % batch.num_frames * frame_stride;
  }
};

struct DenseScores {
  StepValues values;
  Span<const int> labels;  // [arc] as they are now; or empty if the host has seen that they are the layout's
  double delay_penalty;

  // Calls `visit(column, score, label)` for each column of step t, with the label -1 where no frame is read.
  template <class Crew, class Visit>
  KERNEL void each_column(const Crew& crew, const DenseBatch& batch, const Layout& graph, const Segment& segment, int t,
                          Visit visit) const {
    if (t >= segment.duration) {
      EACH_IN(crew, column, 0, graph.num_columns)
        visit(column, t == segment.duration && !column ? 0.0 : -infinity(), -1);
      return;
    }
    const int64 first = values.start_of(batch, segment.first_row + t);
    const double bonus = delay_penalty * (segment.duration / 2 - t);
    values.frames.with_reader([&](auto read) {
      EACH_IN(crew, column, 0, graph.num_columns) {
        const int key = graph.column_keys[column], label = label_of(key);
        if (batch.has_class(label))
          visit(column, read(first + label * values.class_stride) + (key & 1 ? bonus : 0), label);
        else visit(column, label < 0 ? -infinity() : infinity(), -1);
      }
    });
  }

  // Whether an arc's label is no longer the one that was laid out.
  KERNEL bool is_stale(const Layout& graph, int64 arc) const {
    if (labels.size() == 0) return false;
    return labels[graph.first_arc + arc] != label_of(graph.column_keys[graph.node_columns[graph.arc_nodes[arc]]]);
  }
};

// The gradient of each utterance's result. It is NaN where the total is, unless it is zero.
struct Factors {
  Span<const double> grads;  // [utterance]
  Span<const double> totals;  // [utterance]

  KERNEL double operator[](int64 i) const { return grads[i] != 0 && totals[i] != totals[i] ? totals[i] : grads[i]; }
};

// The gradient of the output, from the cells. A team owns a stretch of rows, since segments may overlap.
template <class Bits, class Real, class Format>
struct SpreadPosteriors {
  DenseBatch batch;
  Span<const Real> cells;
  Factors factors;
  int64 num_rows;
  Span<Bits> out;  // [row][class]

  KERNEL void operator()(Team& team) const {
    const int64 begin = share_begin(team, team.index, num_rows), end = share_begin(team, team.index + 1, num_rows);
    EACH_IN(team, cell, begin * batch.num_classes, end * batch.num_classes) out[cell] = 0;
    for (int utterance = 0; utterance < batch.count; ++utterance) {
      const Segment segment = batch.segment(utterance);
      const int64 from = larger(begin, segment.first_row), to = smaller(end, segment.first_row + segment.duration);
      if (from >= to || factors[utterance] == 0) continue;
      const Layout graph = batch.graph_of(utterance);
      const Span<int> keys = graph.column_keys.slice(0, smaller(graph.num_columns, batch.max_columns));
      team.sync();  // Another worker may have written the same class, for an earlier utterance.
      for (int64 row = from; row < to; ++row)
        add_row(team, keys, batch.first_cell(segment, row - segment.first_row), Real(factors[utterance]), row);
    }
  }

  // A label has one column, or two side by side, of which the first adds both.
  KERNEL void add_row(Team& team, Span<int> keys, int64 first, Real factor, int64 row) const {
    EACH_IN(team, column, 1, keys.size()) {
      const int label = label_of(keys[column]);
      if (!batch.has_class(label) || keys[column] & 1) continue;
      const bool has_two = column + 1 < keys.size() && keys[column + 1] & 1;
      Bits& sum = out[row * batch.num_classes + label];
      sum = Format::store(Format::load(sum) +
                          factor * (cells[first + column] + (has_two ? cells[first + column + 1] : 0)));
    }
  }
};
REGISTER_FORMATS(SpreadPosteriors);

// The gradient of the arcs' scores, from each utterance's counts.
template <class Real>
struct SumArcCounts {
  DenseBatch batch;
  Span<const Real> counts;  // [utterance][arc of its graph]
  Factors factors;
  Span<Real> out;  // [arc]

  KERNEL void operator()(Team& team) const {
    if (batch.num_graphs > 1) {  // A team to a graph.
      const Layout graph = batch.graph_of(team.index);
      EACH_IN(team, arc, graph.first_arc, graph.first_arc + graph.num_arcs) out[arc] = term(team.index, arc);
      return;
    }
    EACH_ITEM(arc, out.size()) out[arc] = 0;
    for (int utterance = 0; utterance < batch.count; ++utterance)
      EACH_ITEM(arc, out.size()) out[arc] += term(utterance, utterance * out.size() + arc);
  }

  KERNEL Real term(int utterance, int64 i) const {
    return factors[utterance] == 0 ? 0 : Real(factors[utterance]) * counts[i];
  }
};
REGISTER(SumArcCounts<float>);
REGISTER(SumArcCounts<double>);

}  // namespace fsa

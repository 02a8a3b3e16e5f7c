// Between a network's output and the *columns* of each utterance: the labels that its graph uses. Only these
// kernels touch the output or its gradient, so the rest need not know its dtype, its strides or its classes.
#pragma once

#include "losses/formats.h"
#include "team/share.h"

namespace fsa {

KERNEL int label_of(int column_key) { return int(unsigned(column_key) / 2) - 1; }

// The utterances of a batch, and where each has its *cells*, [utterance][frame][column].
struct Segments {
  Span<const int64> graph_of;  // [utterance]
  Span<const int64> first_rows;  // [utterance] in the output as [row][class]
  Span<const int64> durations;  // [utterance]
  Span<const int64> cell_starts;  // [utterance]
  Span<const int> column_splits;  // [graph + 1]
  Span<const int> column_keys;  // [column] 2 * (label + 1), and 1 more if its arcs pay the delay penalty; ascending
  int64 num_classes;

  // Labels are checked in Python, but can be edited without a trace.
  KERNEL bool has_class(int label) const { return uint64(label) < uint64(num_classes); }

  // Column 0 is the final one, which reads no frame.
  KERNEL Span<const int> keys(int utterance) const {
    return column_keys.slice(column_splits[graph_of[utterance]], column_splits[graph_of[utterance] + 1]);
  }
  template <class T>
  KERNEL Span<T> cells(Span<T> all, int utterance, int64 t, int64 num_columns) const {
    const int64 first = cell_starts[utterance] + t * num_columns;
    return all.slice(first, first + num_columns);
  }
};

// Fills the cells with scores. Each utterance has the same number of teams, which share its frames.
template <class Bits, class Real, class Format>
struct ReadColumns {
  Segments batch;
  Span<const Bits> output;  // [sequence][frame][class], at these strides
  int64 sequence_stride;
  int64 frame_stride;
  int64 class_stride;
  int64 num_frames;
  int teams_each;
  double delay_penalty;
  Span<Real> cells;

  KERNEL void operator()(Team& team) const {
    const int utterance = team.index / teams_each, part = team.index % teams_each;
    const int64 duration = batch.durations[utterance];
    const Span<const int> keys = batch.keys(utterance);
    for (int64 t = duration * part / teams_each; t < duration * (part + 1) / teams_each; ++t) {
      const int64 row = batch.first_rows[utterance] + t;
      const int64 first = row / num_frames * sequence_stride + row % num_frames * frame_stride;
      const Real bonus = Real(delay_penalty * (duration / 2 - t));
      const Span<Real> out = batch.cells(cells, utterance, t, keys.size());
      EACH(column, keys.size()) {
        const int key = keys[column], label = label_of(key);
        const Real absent = column == 0 ? -infinity() : infinity();
        const Real score = batch.has_class(label) ? Format::load(output[first + label * class_stride]) : absent;
        out[column] = key & 1 ? score + bonus : score;
      }
    }
  }
};
REGISTER_FORMATS(ReadColumns);

// The gradient of the output, from posteriors in the cells. A team owns a stretch of rows, since segments may overlap.
template <class Bits, class Real, class Format>
struct SpreadPosteriors {
  Segments batch;
  Span<const Real> cells;
  Span<const Real> factors;  // [utterance]
  int64 num_rows;
  Span<Bits> out;  // [row][class]

  KERNEL void operator()(Team& team) const {
    const int64 begin = share_begin(team, team.index, num_rows), end = share_begin(team, team.index + 1, num_rows);
    EACH_IN(team, cell, begin * batch.num_classes, end * batch.num_classes) out[cell] = 0;
    for (int utterance = 0; utterance < factors.size(); ++utterance) {
      const int64 first = batch.first_rows[utterance];
      const int64 from = larger(begin, first), to = smaller(end, first + batch.durations[utterance]);
      if (from >= to || factors[utterance] == 0) continue;
      const Span<const int> keys = batch.keys(utterance);
      team.sync();  // Another worker may have written the same class, for an earlier utterance.
      for (int64 row = from; row < to; ++row)
        add_row(team, keys, batch.cells(cells, utterance, row - first, keys.size()), factors[utterance], row);
    }
  }

  // A label has one column, or two side by side, of which the first adds both.
  KERNEL void add_row(Team& team, Span<const int> keys, Span<const Real> posteriors, Real factor, int64 row) const {
    EACH_IN(team, column, 1, keys.size()) {
      const int label = label_of(keys[column]);
      if (!batch.has_class(label) || label == label_of(keys[column - 1])) continue;
      const bool has_two = column + 1 < keys.size() && label == label_of(keys[column + 1]);
      Bits& sum = out[row * batch.num_classes + label];
      sum = Format::store(Format::load(sum) + factor * (posteriors[column] + (has_two ? posteriors[column + 1] : 0)));
    }
  }
};
REGISTER_FORMATS(SpreadPosteriors);

}  // namespace fsa

// How the transducer search sees its streams. Each has a graph and a log of its own, which a table
// names by address: streams are thus regrouped without copying either.
//
// A log is a row of records. Record t holds the hypotheses that have read t frames, their contexts in
// lexicographic order, and the links into them. Records are only appended, so a step that fails
// leaves the stream as it was.
#pragma once

#include "team/share.h"

namespace fsa {

enum RnntOutcome { kRnntDone, kRnntBadLogProb, kRnntBadGraphScore, kRnntBadRows, kRnntLogFull, kRnntScratchFull };

struct RnntHeader {
  int previous;  // Where the record before this one begins.
  int num_contexts;
  int num_hypotheses;
  int num_links;
};

struct RnntHypothesis {
  int state;
  int context;
  float score;  // Relative to the record's best.
};

// Links are in order of source and then of arc.
struct RnntLink {
  int source;  // A hypothesis of the record before.
  int dest;
  int arc;  // -1 for the blank that every state has.
  float log_prob;
};

// Where a stream stands after a step.
struct RnntCursor {
  int outcome;
  int record;  // Where the last record begins.
  int end;  // Where it ends; or, when a buffer is full, how many words that needs at least.
  int num_contexts;
};

// Hands out consecutive arrays from a buffer of words. They may be used only if it has not overflowed.
class RnntArena {
 public:
  KERNEL RnntArena(Span<int> words, int64 used) : used(used), words_(words) {}

  int64 used;

  template <class T>
  KERNEL Span<T> take(int64 count) {
    T* const data = reinterpret_cast<T*>(words_.data + smaller(used, words_.size()));
    used += count * kWords<T>;
    return {data, overflowed() ? 0 : count};
  }
  // What is left, which stays free.
  template <class T>
  KERNEL Span<T> rest() const { return RnntArena(*this).take<T>((words_.size() - used) / kWords<T>); }
  KERNEL bool overflowed() const { return used > words_.size(); }
  KERNEL RnntCursor full(int outcome) const { return {outcome, 0, int(smaller<int64>(used, kMaxInt)), 0}; }

  template <class T>
  static constexpr int kWords = sizeof(T) / sizeof(int);

 private:
  Span<int> words_;
};

struct RnntRecord {
  int previous, num_contexts;
  Span<int> contexts;  // [context][history]
  int64 first_hypothesis;  // Numbers the hypotheses of a whole log, with gaps, below its size in hypotheses.
  Span<RnntHypothesis> hypotheses;
  Span<RnntLink> links;
};

// A row of the table, in the order of `_row` in fsa/search/transducer/logs.py.
class RnntStream {
 public:
  static constexpr int kColumns = 10;

  KERNEL RnntStream(Span<const int64> row, int vocab_size, int history)
      : vocab_size(vocab_size), history(history), log{reinterpret_cast<int*>(row[0]), row[1]},
        arc_splits{reinterpret_cast<const int*>(row[4]), row[2] + 1},
        dests{reinterpret_cast<const int*>(row[5]), row[3]}, labels{reinterpret_cast<const int*>(row[6]), row[3]},
        scores_(row[7]), stride_(row[8]), is_double_(row[9] == sizeof(double)) {}

  const int vocab_size, history;
  const Span<int> log;
  const Span<const int> arc_splits, dests, labels;

  KERNEL Range arcs(int state) const { return {arc_splits[state], arc_splits[state + 1]}; }
  KERNEL int final_state() const { return int(arc_splits.size() - 2); }
  // Final arcs do not. Nor does a label that was edited out of range behind torch's back.
  KERNEL bool reads_frame(int64 arc) const {
    return (unsigned(labels[arc]) < unsigned(vocab_size)) & (dests[arc] != final_state());
  }
  KERNEL bool has_packed_floats() const { return !is_double_ && stride_ == 1; }
  KERNEL float packed_score(int64 arc) const { return reinterpret_cast<const float*>(scores_)[arc]; }
  KERNEL float score(int64 arc) const {
    return is_double_ ? float(reinterpret_cast<const double*>(scores_)[arc * stride_]) : packed_score(arc * stride_);
  }

  KERNEL RnntRecord record(int offset) const {
    RnntArena arena(log, offset);
    const RnntHeader header = arena.take<RnntHeader>(1)[0];
    RnntRecord record{header.previous, header.num_contexts};
    record.contexts = arena.take<int>(int64(header.num_contexts) * history);
    record.first_hypothesis = arena.used / RnntArena::kWords<RnntHypothesis>;
    record.hypotheses = arena.take<RnntHypothesis>(header.num_hypotheses);
    record.links = arena.take<RnntLink>(header.num_links);
    return record;
  }

 private:
  const int64 scores_, stride_;
  const bool is_double_;
};

struct RnntStreams {
  Span<const int64> table;  // [stream][column]
  Span<const RnntCursor> cursors;  // [stream]
  int vocab_size;
  int history;

  KERNEL RnntStream operator[](int64 i) const { return {table.row(i, RnntStream::kColumns), vocab_size, history}; }
};

// Lists the contexts of all streams. They are few, so one team does it.
struct RnntContexts {
  RnntStreams streams;
  Span<int> row_splits;  // [stream + 1]
  Span<int> row_ids;  // [context]
  Span<int> contexts;  // [context][history]

  KERNEL void operator()(Team& team) const {
    const int count = int(streams.cursors.size()), history = streams.history;
    int total = 0;
    for (int64 base = 0; base < count; base += team.size) {
      const int64 i = base + team.rank;
      int in_round;
      const int before = team.scan(i < count ? streams.cursors[i].num_contexts : 0, in_round);
      if (i < count) row_splits[i] = total + before;
      total += in_round;
    }
    if (team.rank == 0) row_splits[count] = total;
    team.sync();
    each_range(
        team, count, [&](int64 i) { return Range{row_splits[i], row_splits[i + 1]}; },
        [&](auto& crew, int64 i, Range rows) {
          const Span<int> own = streams[i].record(streams.cursors[i].record).contexts;
          EACH_IN(crew, row, rows.begin, rows.end) row_ids[row] = int(i);
          EACH_IN(crew, word, 0, own.size()) contexts[int64(rows.begin) * history + word] = own[word];
        });
  }
};
REGISTER(RnntContexts);

}  // namespace fsa

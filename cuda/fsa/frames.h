// What the two dense intersections share. An utterance of T frames takes T + 1 steps, the last
// over final arcs only, and so its lattice has T + 2 layers of states.
//
// Both prune by slack: how far the best path through a state or arc falls short of the best path
// of all. An arc's gap is how far it falls short of the best way into its destination; its slack
// is that gap plus the destination's slack; a state's slack is the least of its arcs'. Gaps on a
// best path are exactly zero, so rounding can neither lose that path nor strand a state.
#pragma once

#include "fsa/graphs.h"

namespace fsa {

// The scores of the labels at one step.
struct Step {
  Span<const float> row;  // [class]; empty at the last step
  float final_score;

  KERNEL float operator[](int label) const {
    return unsigned(label) < unsigned(row.size()) ? row[label] : label == -1 ? final_score : -infinity();
  }
  // Whether a score is NaN or +inf. A barrier.
  KERNEL bool spoiled(Team& team) const {
    int bad = 0;
    EACH(i, row.size()) bad |= !(row[i] < infinity());
    return team.reduce(bad, BitOr());
  }
};

// A batch of utterances, each paired with a graph.
struct Utterances {
  Graphs graphs;
  Span<const int> labels;  // [arc]
  Span<const float> scores;  // [arc]
  Span<const int> graph_of;  // [utterance]
  Span<const float> log_probs;  // [row][class]
  int64 num_classes;
  Span<const int> first_rows;  // [utterance]
  Span<const int> step_splits;  // [utterance + 1]

  KERNEL Graph graph(int utterance) const { return graphs[graph_of[utterance]]; }
  KERNEL int num_steps(int utterance) const { return step_splits[utterance + 1] - step_splits[utterance]; }
  KERNEL Step step(int utterance, int t) const {
    if (t + 1 == num_steps(utterance)) return {log_probs.slice(0, 0), 0.0f};
    return {log_probs.row(int64(first_rows[utterance]) + t, num_classes), -infinity()};
  }
  // The frames of several steps as one, only to see whether they are spoiled.
  KERNEL Step steps(int utterance, Range own) const {
    if (own.begin + 1 == num_steps(utterance)) return step(utterance, own.begin);
    const int64 first = first_rows[utterance], end = first + smaller(own.end, num_steps(utterance) - 1);
    return {log_probs.slice((first + own.begin) * num_classes, end * num_classes), 0.0f};
  }
  // An utterance's part of an array with `extra` more entries for each utterance than it has steps.
  template <class T>
  KERNEL Span<T> own(Span<T> array, int utterance, int extra) const {
    const int64 begin = step_splits[utterance] + int64(extra) * utterance;
    return array.slice(begin, begin + num_steps(utterance) + extra);
  }
};

// How an utterance's kernel ended.
enum Outcome { kUnfinished, kFinished, kNoPath, kBadLogProb, kBadGraphScore, kHistoryFull, kScratchFull };

}  // namespace fsa

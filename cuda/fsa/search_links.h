// Finished searches as one batch, from which lattices are sorted and best paths are read.
#pragma once

#include "fsa/search_history.h"

namespace fsa {

// What a link scores beyond its arc, in a space that is more than a graph.
struct Additions {
  float total;
  float lm;  // The language model's part of it, unscaled.
};

// Tokens and links are numbered across the batch. An utterance with no path has none.
struct Links {
  Span<int> layer_splits;  // [layer + 1] -> token
  Span<int> step_splits;  // [step + 1] -> link
  Span<int> states;  // [token]
  Span<int> sources;  // [link] -> token
  Span<int> dests;  // [link] -> token
  Span<int> arcs;  // [link]
  Span<double> acoustic;  // [link], or empty
  Span<Additions> additions;  // [link], or empty
};

// Makes `link` the `best` unless `is_better(other, link)` for the one that is. Other workers may be doing the same.
template <class IsBetter>
KERNEL void offer_link(int link, int& best, IsBetter is_better) {
  for (int old = atomic_load(best); old < 0 || !is_better(old, link);) {
    const int seen = atomic_compare_swap(best, old, link);
    if (seen == old) return;
    old = seen;
  }
}

// How paths into one state are compared. As in `shortest_path`: in float64, with ties to the lattice's later arc.
struct Arrival {
  double total;
  int source_state, arc;

  KERNEL bool beats(const Arrival& other) const {
    if (total != other.total) return total > other.total;
    return source_state != other.source_state ? source_state > other.source_state : arc > other.arc;
  }
};

struct CollectHistories {
  Utterances batch;
  Histories histories;
  Span<const double> wide_log_probs;  // The batch's, if they were rounded to float32. Notes take the place of both.
  Span<const Additions> additions;  // Laid out as the pool's links, or empty.
  Span<const int> splits;  // [tokens, links][utterance + 1]
  Links out;

  KERNEL void operator()(Team& team) const {
    const int utterance = team.index;
    const Range tokens{splits[utterance], splits[utterance + 1]};
    const Range links{splits[team.count + 1 + utterance], splits[team.count + 2 + utterance]};
    const History history = histories.of(batch, utterance);
    const int taken = tokens.size() ? histories.progress[utterance].step : -1;  // Any steps beyond are left empty.
    EACH(t, batch.num_steps(utterance) + 1)
      batch.own(out.layer_splits, utterance, 1)[t] = t <= taken ? tokens.begin + history.token_splits[t] : tokens.end;
    EACH(t, batch.num_steps(utterance))
      batch.own(out.step_splits, utterance, 0)[t] = t <= taken ? links.begin + history.link_splits[t] : links.end;
    if (utterance + 1 == team.count && team.rank == 0) {
      out.layer_splits[out.layer_splits.size() - 1] = tokens.end;
      out.step_splits[out.step_splits.size() - 1] = links.end;
    }
    EACH(i, tokens.size()) out.states[tokens.begin + i] = history.tokens[i].state;
    int t = 0;  // A worker's links ascend.
    EACH(i, links.size()) {
      const Link link = history.links[i];
      out.sources[links.begin + i] = tokens.begin + link.source;
      out.dests[links.begin + i] = tokens.begin + link.dest;
      out.arcs[links.begin + i] = link.arc;
      if (additions.size()) out.additions[links.begin + i] = additions[histories.pool.starts[utterance] + i];
      if (out.acoustic.size() == 0) continue;
      while (history.link_splits[t + 1] <= i) ++t;
      out.acoustic[links.begin + i] =
          history.notes.size() ? history.notes[i].acoustic : acoustic(utterance, t, link.arc);
    }
  }

 private:
  KERNEL double acoustic(int utterance, int t, int arc) const {
    if (t + 1 == batch.num_steps(utterance)) return 0;
    const int64 cell = (int64(batch.first_rows[utterance]) + t) * batch.num_classes + batch.labels[arc];
    return wide_log_probs.size() ? wide_log_probs[cell] : batch.log_probs[cell];
  }
};
REGISTER(CollectHistories);

}  // namespace fsa

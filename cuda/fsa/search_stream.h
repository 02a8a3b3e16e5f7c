// What a beam search needs in order to forget its frames, and to give its best path as it goes.
//
// Each link's Note has its frame's score, and the total of the best path that ends with it. The search
// itself compares float32 scores, but `shortest_path` sums a lattice's in float64 and gives ties to
// the later arc. The totals repeat that arithmetic, so the two find the same path.
#pragma once

#include "fsa/search_history.h"

namespace fsa {

// A token's mark, here, is its best entering link, or one of these.
enum LinkMark { kIgnored = -2, kWanted = -1 };

KERNEL void mark_layer(Team& team, const History& history, int layer, int mark) {
  EACH_IN(team, i, history.token_splits[layer], history.token_splits[layer + 1]) history.tokens[i].mark = mark;
  team.sync();
}

// Makes `link` the `best` unless that is a better one. Other workers may be doing the same.
KERNEL void offer_link(const History& history, int link, int& best) {
  const double total = history.notes[link].total;
  for (int old = atomic_load(best); old != kIgnored;) {
    if (old != kWanted) {
      const double rival = history.notes[old].total;
      if (total < rival || (total == rival && history.links[link].arc < history.links[old].arc)) return;
    }
    const int seen = atomic_compare_swap(best, old, link);
    if (seen == old) return;
    old = seen;
  }
}

// Marks each wanted token that step `t` enters with its best link. Every token but the start has one.
KERNEL void choose_links(Team& team, const History& history, int t) {
  EACH_IN(team, i, history.link_splits[t], history.link_splits[t + 1])
    offer_link(history, int(i), history.tokens[history.links[i].dest].mark);
  team.sync();
}

// Writes the notes of the steps that the search has just taken.
template <class Score, class LogProb>
struct NoteLinks {
  Utterances batch;
  Histories histories;
  Span<const Score> scores;  // [arc]
  Span<const LogProb> log_probs;  // The batch's, before they were rounded to float32.
  Span<const int> first_steps;  // [utterance]

  KERNEL void operator()(Team& team) const {
    const int utterance = team.index;
    const History history = histories.of(batch, utterance);
    for (int t = first_steps[utterance]; t < histories.progress[utterance].step; ++t) {
      if (t > 0) mark_layer(team, history, t, kWanted), choose_links(team, history, t - 1);
      const int64 row = int64(batch.first_rows[utterance]) + t, width = batch.step(utterance, t).row.size();
      EACH_IN(team, i, history.link_splits[t], history.link_splits[t + 1]) {
        const Link link = history.links[i];
        const int label = link.arc < 0 ? -1 : batch.labels[link.arc];
        const LogProb acoustic = 0 <= label && label < width ? log_probs[row * width + label] : 0;
        const double before = t > 0 ? history.notes[history.tokens[link.source].mark].total : 0;
        history.notes[i] = {acoustic, before + ((link.arc < 0 ? 0 : scores[link.arc]) + acoustic)};
      }
      team.sync();
    }
  }
};
REGISTER(NoteLinks<float, float>);
REGISTER(NoteLinks<float, double>);
REGISTER(NoteLinks<double, float>);
REGISTER(NoteLinks<double, double>);

// Brings one stream's best path up to date, and finds how much of it is certain. Each walk back stops
// where it meets what the last call found, so paths that never merge are not walked again and again.
struct TraceStream {
  Utterances batch;
  Histories histories;
  int old_firm_steps;  // `firm_steps` at the last call
  int firm_steps;  // The steps that will not be undone.
  Span<int> path;  // [step] -> arc
  Span<int> survivors;  // [step] how many of the tokens that it enters are on a best path to the firm layer
  Span<int> settled;  // [1] how many steps all those paths share, where this call finds more than the last

  KERNEL void operator()(Team& team) const {
    SHARED(int, best);
    const History history = histories.of(batch, 0);
    int token = -1;  // Any of the last layer.
    for (int t = histories.progress[0].step - 1; t >= 0; --t) {
      if (team.rank == 0) best = kWanted;
      team.sync();
      EACH_IN(team, i, history.link_splits[t], history.link_splits[t + 1])
        if (token < 0 || history.links[i].dest == token) offer_link(history, int(i), best);
      team.sync();
      const Link link = history.links[best];
      const bool met = t < old_firm_steps && path[t] == link.arc;
      team.sync();  // Every worker has read `best` and the old path.
      if (met) break;
      if (team.rank == 0) path[t] = link.arc;
      token = link.source;
    }
    settle(team, history);
  }

 private:
  KERNEL void settle(Team& team, const History& history) const {
    mark_layer(team, history, firm_steps, kWanted);
    for (int t = firm_steps - 1; t >= 0; --t) {
      const Range entered = history.layer(t + 1);
      const int before = t < old_firm_steps ? survivors[t] : 0;
      int count = 0;
      EACH_IN(team, i, entered.begin, entered.end) count += history.tokens[i].mark == kWanted;
      count = team.reduce(count, Plus());
      if (count == before) return;  // Survivors are only ever lost, so these are the same ones.
      if (team.rank == 0) survivors[t] = count;
      if (count == 1) {
        if (team.rank == 0) settled[0] = t + 1;
        return;
      }
      choose_links(team, history, t);
      mark_layer(team, history, t, kIgnored);
      EACH_IN(team, i, entered.begin, entered.end) {
        const int link = history.tokens[i].mark;
        if (link >= 0) atomic_store(history.tokens[history.links[link].source].mark, int(kWanted));
      }
      team.sync();
    }
  }
};
REGISTER(TraceStream);

}  // namespace fsa

// What a beam search needs in order to forget its frames, and to give its best path as it goes.
//
// Each link's Note has its frame's score, and the total of the best path that ends with it. The search
// itself compares float32 scores, but `shortest_path` sums a lattice's in float64 and gives ties to
// the later arc. The totals repeat that arithmetic, so the two find the same path.
#pragma once

#include "fsa/search_links.h"

namespace fsa {

constexpr int kNoLink = -1;

KERNEL void offer_link(const History& history, int link, int& best) {
  const auto arrival = [&](int i) {
    return Arrival{history.notes[i].total, history.tokens[history.links[i].source].state, history.links[i].arc};
  };
  offer_link(link, best, [&](int a, int b) { return arrival(a).beats(arrival(b)); });
}

// Finds the best link into each token that step `t` enters. Every token but the start has one. A barrier.
KERNEL void choose_links(Team& team, const History& history, int t, Span<int> best_links) {
  const Range entered = history.layer(t + 1), links = history.step(t);
  EACH_IN(team, i, entered.begin, entered.end) best_links[i] = kNoLink;
  team.sync();
  EACH_IN(team, i, links.begin, links.end) offer_link(history, int(i), best_links[history.links[i].dest]);
  team.sync();
}

// Writes the notes of the steps that the search has just taken.
template <class Score, class LogProb>
struct NoteLinks {
  Utterances batch;
  Histories histories;
  Span<const Score> scores;  // [arc]
  Span<const LogProb> log_probs;  // The batch's, before they were rounded to float32.
  Span<const Additions> additions;  // Laid out as the pool's links, or empty.
  Span<const int> first_steps;  // [utterance]
  Span<int> best_links;  // Scratch, laid out as the pool's tokens.

  KERNEL void operator()(Team& team) const {
    const int utterance = team.index;
    const History history = histories.of(batch, utterance);
    const int64 start = histories.pool.starts[utterance];
    const Span<int> best = best_links.slice(start, best_links.size());
    for (int t = first_steps[utterance]; t < histories.progress[utterance].step; ++t) {
      if (t > 0) choose_links(team, history, t - 1, best);
      const int64 row = int64(batch.first_rows[utterance]) + t, width = batch.step(utterance, t).row.size();
      EACH_IN(team, i, history.link_splits[t], history.link_splits[t + 1]) {
        const Link link = history.links[i];
        const int label = link.arc < 0 ? -1 : batch.labels[link.arc];
        const LogProb acoustic = 0 <= label && label < width ? log_probs[row * width + label] : 0;
        const double before = t > 0 ? history.notes[best[link.source]].total : 0;
        const Score score = link.arc < 0 ? 0 : scores[link.arc] + (additions.size() ? additions[start + i].total : 0);
        history.notes[i] = {acoustic, before + (score + acoustic), 0};
      }
      team.sync();
    }
  }
};
REGISTER(NoteLinks<float, float>);
REGISTER(NoteLinks<float, double>);
REGISTER(NoteLinks<double, float>);
REGISTER(NoteLinks<double, double>);

// The best paths to a stream's live tokens form a tree of runs. A run is one arc into one state, for as many steps as a
// path stays on it: waiting on a self-loop needs no memory, and the history can be forgotten.
struct Run {
  int parent;  // The run before. Runs come after their parents.
  int arc;
  int first_step;  // It lasts until the next run of the path begins.
  int exit_step;  // Set by a sweep: where a live path leaves it, or kUnvisited.
  int moved_to;  // Set by a sweep.
  int state;
};

struct TrailCounts {
  int num_runs;  // At first one, the root, whose first step is -1.
  int settled;  // The steps that all live paths share.
  int credit;  // How many runs a sweep may visit for the work done since the last.
  int needed;  // The room for runs, if there was too little: then nothing else has changed.
};

// Brings one stream's runs and best path up to date, and finds how much of that path is certain.
// Runs, `path` and `settled` count steps from an earlier point than the history does.
struct TraceStream {
  Utterances batch;
  Histories histories;
  int forgotten_steps;  // Those of `path` before the history's first.
  int old_firm_steps;  // `firm_steps` at the last call. The notes of the last of them have their destinations' runs.
  int firm_steps;  // The history's steps that will not be undone.
  Span<int> best_links;  // [token] scratch
  Span<int> token_runs;  // [token] scratch: the last run of its best path
  Span<Run> runs;
  Span<int> path;  // [step] -> arc
  Span<int> path_states;  // [step] -> the state that it enters, for the firm steps that have not settled
  Span<TrailCounts> counts;  // [1]

  KERNEL void operator()(Team& team) const {
    SHARED(Shared, shared);
    const History history = histories.of(batch, 0);
    TrailCounts now = counts[0];
    const int new_tokens = history.token_splits[firm_steps + 1] - history.token_splits[old_firm_steps + 1];
    const int64 needed = int64(now.num_runs) + new_tokens;
    now.needed = needed > runs.size() ? int(smaller<int64>(needed, kMaxInt)) : 0;
    if (!now.needed) {
      now.num_runs = extend(team, history, now.num_runs, shared.num_runs);
      trace(team, history, now.settled, shared.best_link);
      // Sweeps wait until they are paid for, or paths that never merge would be walked again at every chunk.
      const int64 earned = kRunsPerToken * new_tokens + kRunsPerStep * (firm_steps - old_firm_steps);
      now.credit = int(smaller<int64>(now.credit + earned, kMaxInt));
      if (now.credit >= now.num_runs) sweep(team, history.layer(firm_steps), now);
      if (firm_steps > 0) {
        const Range links = history.step(firm_steps - 1);
        EACH_IN(team, i, links.begin, links.end) history.notes[i].run = token_runs[history.links[i].dest];
      }
    }
    team.sync();  // Every worker has read the old counts.
    if (team.rank == 0) counts[0] = now;
  }

 private:
  static constexpr int kUnvisited = -1;
  static constexpr int64 kRunsPerToken = 8, kRunsPerStep = 256;

  struct Shared {
    int num_runs, best_link;
  };

  // Finds the run of each token up to the firm layer, and returns how many runs there are then.
  KERNEL int extend(Team& team, const History& history, int num_runs, int& counter) const {
    if (team.rank == 0) counter = num_runs;
    if (old_firm_steps == 0) {
      EACH(i, history.layer(0).end) token_runs[i] = 0;
    } else {
      const Range links = history.step(old_firm_steps - 1);
      EACH_IN(team, i, links.begin, links.end)
        atomic_store(token_runs[history.links[i].dest], int(history.notes[i].run));
    }
    for (int t = old_firm_steps; t < firm_steps; ++t) {
      interruption_point();
      choose_links(team, history, t, best_links);  // Also publishes the runs of layer t.
      const Range entered = history.layer(t + 1);
      EACH_IN(team, i, entered.begin, entered.end) {
        const Link link = history.links[best_links[i]];
        int run = token_runs[link.source];
        const int state = history.tokens[i].state;
        if (runs[run].arc != link.arc || runs[run].state != state) {
          const int parent = run;
          run = atomic_add(counter, 1);
          runs[run] = {parent, link.arc, forgotten_steps + t, 0, 0, state};
        }
        token_runs[i] = run;
      }
    }
    return take(team, counter);
  }

  // The best link of step `t` into a token, or into any for -1. A barrier.
  KERNEL Link best_into(Team& team, const History& history, int t, int token, int& best) const {
    if (team.rank == 0) best = kNoLink;
    team.sync();
    EACH_IN(team, i, history.link_splits[t], history.link_splits[t + 1])
      if (token < 0 || history.links[i].dest == token) offer_link(history, int(i), best);
    team.sync();
    const Link link = history.links[best];
    team.sync();  // Every worker has read `best`.
    return link;
  }

  // Writes the best path: back along links to the firm layer, and then along runs until it meets the last call's.
  KERNEL void trace(Team& team, const History& history, int settled, int& best) const {
    int token = -1;
    for (int t = histories.progress[0].step - 1; t >= firm_steps; --t) {
      const Link link = best_into(team, history, t, token, best);
      if (team.rank == 0) path[forgotten_steps + t] = link.arc;
      token = link.source;
    }
    if (firm_steps == 0) return;
    if (token < 0) token = best_into(team, history, firm_steps - 1, -1, best).dest;
    if (team.rank == 0) {
      Run run = runs[token_runs[token]];
      for (int step = forgotten_steps + firm_steps - 1; step >= settled; --step) {
        if (step < run.first_step) run = runs[run.parent];
        if (step < forgotten_steps + old_firm_steps && path_states[step] == run.state) break;
        path[step] = run.arc, path_states[step] = run.state;
      }
    }
    team.sync();  // A sweep moves the runs.
  }

  // Drops the runs that have settled or that lead to no `live` token, and finds where the live paths first part.
  KERNEL void sweep(Team& team, Range live, TrailCounts& now) const {
    const int old_settled = now.settled, end = forgotten_steps + firm_steps;
    const auto is_root = [&](int run) { return runs[run].first_step < old_settled; };
    EACH(run, now.num_runs) runs[run].exit_step = kUnvisited;
    team.sync();
    int parting = end;
    EACH_IN(team, i, live.begin, live.end) {
      for (int run = token_runs[i], exit_step = end;; run = runs[run].parent) {
        const int other_exit = atomic_compare_swap(runs[run].exit_step, int(kUnvisited), exit_step);
        if (other_exit != kUnvisited) parting = smaller(parting, smaller(exit_step, other_exit));
        if (other_exit != kUnvisited || is_root(run)) break;
        exit_step = runs[run].first_step;
      }
    }
    now.settled = team.reduce(parting, Min());
    const Range all{0, now.num_runs};
    const auto is_live = [&](int run) { return runs[run].exit_step != kUnvisited; };
    now.num_runs = pack<int>(
        team, all, 0, [&](int run, int&) { return is_live(run); },
        [&](int run, int, int position) { runs[run].moved_to = position; });
    EACH(run, all.end) if (is_live(int(run)) && !is_root(int(run))) runs[run].parent = runs[runs[run].parent].moved_to;
    EACH_IN(team, i, live.begin, live.end) token_runs[i] = runs[token_runs[i]].moved_to;
    team.sync();
    pack<Run>(
        team, all, 0,
        [&](int i, Run& run) {
          run = runs[i];
          return is_live(i);
        },
        [&](int, Run run, int position) { runs[position] = run; });
    now.credit = 0;
  }
};
REGISTER(TraceStream);

}  // namespace fsa

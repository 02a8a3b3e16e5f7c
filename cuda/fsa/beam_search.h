// Frame-synchronous beam search. One team takes one utterance, with the loop over frames inside.
//
// A step keeps the states within `search_beam` of its best, but at least the `min_active` and at
// most the `max_active` best, ties going to the lower state; and it keeps the arcs that arrive at
// them with a score that would itself have passed. That rule names one set whatever the order of
// work, so the cut-offs used on the way there only save time.
//
// Two things widen the search. After a step with too few states in the beam, the beam grows (to at
// most twice its size) and then decays: the states that `min_active` saved would otherwise be lost
// as soon as there were others. And speech may stop in the middle of a word, when the paths that can
// end are not the leading ones: so `min_active` rises over the closing frames, and the last keeps all.
#pragma once

#include "fsa/search_history.h"
#include "team/select.h"

namespace fsa {

// An arc that may be kept.
struct Candidate {
  int source;
  int dest;  // A graph state, and after merging its slot, or -1.
  int arc;
  float score;
};

// An entry of the hash table that merges the candidates with one destination.
struct Slot {
  int state;
  float score;
  int token;
};

struct Beams {
  double search_beam;
  double output_beam;
  int min_active;
  int max_active;
  int allow_partial;
};

// Memory that lasts one step. Each lane has room for `room` candidates, a power of two.
struct SearchScratch {
  int64 room;
  Span<Candidate> candidates;  // [lane][room]
  Span<Slot> slots;  // [lane][2 * room]
  Span<int> filled;  // [lane][room] -> slot
};

struct SearchShared {
  int counter;
  Histogram histogram;
};

// How far to go; fsa/algorithms/beam_search.py has the same list.
enum Goal {
  kEnd,  // The utterance ends with its frames.
  kPause,  // More frames may come: stop short of those that might be closing ones.
  kPeek,  // Take every frame as if more were to come, and only append to the history, so as to be undone.
};

template <class Score>
class Search {
 public:
  KERNEL Search(Team& team, SearchShared& shared, const Utterances& batch, Span<const Score> scores, int utterance,
                const Beams& beams, int goal, const History& history, const SearchScratch& scratch,
                const Progress& progress)
      : progress(progress), team_(team), shared_(shared), batch_(batch), scores_(scores), utterance_(utterance),
        graph_(batch.graph(utterance)), beams_(beams), goal_(goal), history_(history),
        candidates_(scratch.candidates.row(team.lane, scratch.room)),
        slots_(scratch.slots.row(team.lane, 2 * scratch.room)), filled_(scratch.filled.row(team.lane, scratch.room)) {}

  Progress progress;  // Every worker keeps the same copy.

  KERNEL int run() {
    if (graph_.num_states() == 0) return kNoPath;
    if (team_.rank == 0) {
      shared_.counter = 0;
      if (progress.step == 0) {
        history_.tokens[0] = {0, 0.0f, 0};
        history_.token_splits[0] = history_.link_splits[0] = 0;
        history_.token_splits[1] = 1;
      }
    }
    if (progress.step == 0) progress.num_tokens = 1;
    team_.sync();
    const int steps_left_over = goal_ == kEnd ? 0 : goal_ == kPeek ? 1 : 1 + kClosingFrames;
    while (progress.step < batch_.num_steps(utterance_) - steps_left_over) {
      const int outcome = advance();
      if (outcome != kUnfinished) return outcome;
      if (progress.step - progress.pruned_step >= kPruneEvery) prune(progress.pruned_step - kPruneEvery);
    }
    if (goal_ != kEnd) return kUnfinished;
    prune(0);
    return kFinished;
  }

 private:
  static constexpr int kPruneEvery = 20;
  static constexpr int kLookAhead = 8;  // Tokens.
  static constexpr int kClosingFrames = 5, kMaxClosingStates = 1000;
  static constexpr float kWidening = 1.25f, kWideningDecay = 0.8f;

  struct Limits {
    float beam;
    int min_active, max_active;
  };

  KERNEL Limits limits_at(int frames_left) const {
    if (frames_left <= 1) return {infinity(), 0, kMaxInt};
    const int closing = frames_left <= kClosingFrames ? smaller(beams_.max_active / 2, kMaxClosingStates) : 0;
    return {float(beams_.search_beam) + progress.widening, larger(beams_.min_active, closing), beams_.max_active};
  }

  // What a step keeps: the slots whose key is at least `key`, and arcs of at least `score`.
  struct Cut {
    uint64 key;
    float score;
  };

  KERNEL void prune(int first) {
    if (goal_ == kPeek) return;
    history_.prune(team_, larger(first, 0), progress.step, float(beams_.output_beam));
    progress.pruned_step = progress.step;
    progress.num_tokens = history_.token_splits[progress.step + 1];
    progress.num_links = history_.link_splits[progress.step];
  }

  // Takes one step, or says why not and leaves the history fit to resume from.
  KERNEL int advance() {
    const Step step = batch_.step(utterance_, progress.step);
    if (step.spoiled(team_)) return kBadLogProb;
    const int frames_left = goal_ == kPeek ? kMaxInt : batch_.num_steps(utterance_) - 1 - progress.step;
    const bool last = frames_left == 0;
    const Limits limits = limits_at(frames_left);
    float reach = graph_.num_states() <= limits.min_active ? infinity() : limits.beam;
    for (int attempt = 0;; ++attempt) {
      collect(step, reach);
      if (num_candidates_ == 0 && last && beams_.allow_partial) collect_partial();
      if (num_candidates_ > candidates_.size()) return progress.needed = num_candidates_, kScratchFull;
      if (!(best_ < infinity())) return kBadGraphScore;
      if (num_candidates_ == 0) return kNoPath;
      merge(best_ - reach);
      if (num_filled_ >= limits.min_active || reach == infinity()) break;
      reach = attempt < 2 ? 1.5f * reach : infinity();
    }
    const Cut cut = choose(limits, reach);
    if (room_wanted() > history_.links.size()) {
      prune(0);  // Half the room must come free, which pays for going back to the start.
      if (2 * room_wanted() > history_.links.size()) return progress.needed = num_merged_, kHistoryFull;
    }
    record(cut);
    const float usual = float(beams_.search_beam);
    if (cut.score < best_ - limits.beam) progress.widening = smaller(kWidening * limits.beam - usual, usual);
    else progress.widening *= kWideningDecay;
    return kUnfinished;
  }

  KERNEL int64 room_wanted() const { return int64(larger(progress.num_tokens, progress.num_links)) + num_merged_; }

  // Lists at least the arcs that arrive within `reach` of the best, and finds that best.
  KERNEL void collect(const Step step, float reach) {
    struct Source { int begin, end, token; float score; };
    const Range layer = history_.layer(progress.step);
    const Span<const Token> tokens{&history_.tokens[layer.begin], layer.size()};
    const Span<const int> labels = batch_.labels, dests = batch_.graphs.dests;
    const Span<const Score> scores = scores_;

    // The arcs of a best token give a cut-off before the rest are looked at.
    int leader = 0;
    EACH_IN(team_, i, 0, tokens.size()) if (tokens[i].score == 0) leader = int(i);
    const Range leading = graph_.arcs(tokens[team_.reduce(leader, Max())].state);
    float best = -infinity();
    EACH_IN(team_, arc, leading.begin, leading.end) best = larger(best, 0.0f + float(scores[arc]) + step[labels[arc]]);
    best = team_.reduce(best, Max());

    float cutoff = larger(kLowestFloat, best - reach);
    each_arc(
        team_, layer.size(),
        [&](int i) {
          if (Team::size == 1 && i + 2 * kLookAhead < tokens.size()) {  // A GPU hides the wait with other warps.
            prefetch(&graph_.splits[tokens[i + 2 * kLookAhead].state]);
            const int arc = graph_.splits[tokens[i + kLookAhead].state];
            prefetch(labels.data + arc), prefetch(scores.data + arc), prefetch(dests.data + arc);
          }
          const Range arcs = graph_.arcs(tokens[i].state);
          return Source{arcs.begin, arcs.end, i, tokens[i].score};
        },
        [&](Source from, int arc) {
          const float score = from.score + float(scores[arc]) + step[labels[arc]];
          if (score < cutoff) return;
          if (!(score <= best)) {
            best = Max()(best, score);
            cutoff = larger(kLowestFloat, best - reach);
          }
          const int position = atomic_add(shared_.counter, 1);
          if (position < candidates_.size()) candidates_[position] = {from.token, dests[arc], arc, score};
        });
    best_ = team_.reduce(best, Max());
    num_candidates_ = take(team_, shared_.counter);
  }

  // Joins every token to the final state.
  KERNEL void collect_partial() {
    const Range layer = history_.layer(progress.step);
    best_ = 0;
    num_candidates_ = layer.size();
    EACH_IN(team_, i, 0, smaller<int64>(layer.size(), candidates_.size())) {
      const Token token = history_.tokens[layer.begin + i];
      candidates_[i] = {int(i), graph_.final_state(), token.state - graph_.num_states(), token.score};
    }
    team_.sync();
  }

  // Finds the best score of each destination among the candidates of at least `floor`.
  KERNEL void merge(float floor) {
    // The table is sized for this step, to stay in cache, and at most half full: a probe always ends.
    int bits = 1;
    while ((1ll << bits) < smaller<int64>(2ll * num_candidates_, graph_.num_states())) ++bits;
    const bool direct = (1ll << bits) >= graph_.num_states();
    const unsigned mask = (1u << bits) - 1, multiplier = direct ? 1u << (32 - bits) : 0x9e3779b1u;
    EACH_IN(team_, i, 0, mask + 1ll) slots_[i] = {-1, -infinity(), -1};
    team_.sync();
    int merged = 0;
    EACH_IN(team_, i, 0, num_candidates_) {
      Candidate& candidate = candidates_[i];
      const int state = candidate.dest;
      candidate.dest = -1;
      if (candidate.score < floor) continue;
      unsigned slot = unsigned(state) * multiplier >> (32 - bits);
      for (;; slot = (slot + 1) & mask) {
        const int old = atomic_compare_swap(slots_[slot].state, -1, state);
        if (old == -1) filled_[atomic_add(shared_.counter, 1)] = int(slot);
        if (old == -1 || old == state) break;
      }
      atomic_max(slots_[slot].score, candidate.score);
      candidate.dest = int(slot);
      ++merged;
    }
    num_merged_ = team_.reduce(merged, Plus());
    num_filled_ = take(team_, shared_.counter);
  }

  static KERNEL uint64 key_of(const Slot& slot) {
    return uint64(ordered_bits(slot.score)) << 32 | ~unsigned(slot.state);
  }

  KERNEL Cut choose(Limits limits, float reach) {
    const float beam = limits.beam;
    int in_beam = num_filled_;
    if (reach > beam) {
      in_beam = 0;
      EACH_IN(team_, i, 0, num_filled_) in_beam += slots_[filled_[i]].score >= best_ - beam;
      in_beam = team_.reduce(in_beam, Plus());
    }
    const int wanted = smaller(larger(in_beam, limits.min_active), limits.max_active);
    Cut cut{0, -infinity()};
    if (wanted == in_beam) {
      cut = {uint64(ordered_bits(best_ - beam)) << 32, best_ - beam};
    } else if (wanted <= num_filled_) {
      cut.key = select_largest(team_, shared_.histogram, num_filled_, wanted,
                               [&](int64 i) { return key_of(slots_[filled_[i]]); });
      cut.score = from_ordered_bits(unsigned(cut.key >> 32));
    }
    return cut;
  }

  // Appends the next layer, and the links into it.
  KERNEL void record(Cut cut) {
    const int t = progress.step, first_source = history_.token_splits[t];
    const float output_beam = float(beams_.output_beam), best = best_;
    progress.num_tokens = pack<int>(
        team_, Range{0, num_filled_}, progress.num_tokens,
        [&](int i, int& slot) { return key_of(slots_[slot = filled_[i]]) >= cut.key; },
        [&](int, int slot, int position) {
          history_.tokens[position] = {slots_[slot].state, slots_[slot].score - best, 0};
          slots_[slot].token = position;
        });
    progress.num_links = pack<Link>(
        team_, Range{0, num_candidates_}, progress.num_links,
        [&](int i, Link& link) {
          const Candidate candidate = candidates_[i];
          if (candidate.dest < 0 || candidate.score < cut.score) return false;
          const Slot& slot = slots_[candidate.dest];
          link = {first_source + candidate.source, slot.token, candidate.arc, slot.score - candidate.score};
          return slot.token >= 0 && link.gap <= output_beam;
        },
        [&](int, Link link, int position) { history_.links[position] = link; });
    if (team_.rank == 0) {
      history_.token_splits[t + 2] = progress.num_tokens;
      history_.link_splits[t + 1] = progress.num_links;
    }
    team_.sync();
    ++progress.step;
  }

  Team& team_;
  SearchShared& shared_;
  const Utterances& batch_;
  const Span<const Score> scores_;
  const int utterance_;
  const Graph graph_;
  const Beams beams_;
  const int goal_;
  const History history_;
  const Span<Candidate> candidates_;
  const Span<Slot> slots_;
  const Span<int> filled_;
  float best_;
  int num_candidates_, num_merged_, num_filled_;
};

template <class Score>
struct BeamSearch {
  Utterances batch;
  Span<const Score> scores;  // [arc] read in place of the batch's, so that a stream need not convert a whole graph
  Beams beams;
  int goal;
  Histories histories;
  SearchScratch scratch;
  Span<const int> pending;  // [team] -> utterance

  KERNEL void operator()(Team& team) const {
    SHARED(SearchShared, shared);
    const int utterance = pending[team.index];
    Search<Score> search(team, shared, batch, scores, utterance, beams, goal, histories.of(batch, utterance), scratch,
                         histories.progress[utterance]);
    search.progress.outcome = search.run();
    team.sync();  // Every worker has read the old progress.
    if (team.rank == 0) histories.progress[utterance] = search.progress;
  }
};
REGISTER(BeamSearch<float>);
REGISTER(BeamSearch<double>);

}  // namespace fsa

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

#include "fsa/search_arcs.h"
#include "team/select.h"

namespace fsa {

// An entry of the hash table that merges the candidates with one destination.
struct Slot {
  int state;  // Or -1 if it is free, or -2 less its token once that is recorded.
  float score;
};

struct Beams {
  double search_beam;
  double output_beam;
  int min_active;
  int max_active;
  int allow_partial;
};

// Each lane's own memory. For a step it has room for `room` candidates, a power of two.
struct SearchScratch {
  int64 room;
  Span<Candidate> candidates;  // [lane][room]
  Span<Slot> slots;  // [lane][2 * room]
  Span<int> filled;  // [lane][room] -> slot
  int64 history_room;  // As much as any utterance has, or 0 if lanes have no histories.
  Span<Token> tokens;  // [lane][history_room]
  Span<Link> links;  // [lane][history_room]
};

struct SearchShared {
  int counter;
  Histogram histogram;
};

// Hands out places in a list that the team is filling. A lone worker keeps the count in a register.
struct Tally {
  int& shared;
  int own = 0;

  KERNEL int next(int taken = 1) { return Team::size == 1 ? (own += taken) - taken : atomic_add(shared, taken); }
  KERNEL int total(Team& team) const { return Team::size == 1 ? own : take(team, shared); }  // A barrier.
};

// How far to go; fsa/search/beam.py has the same list.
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
      interruption_point();
      const int outcome = advance();
      if (outcome != kUnfinished) return outcome;
      if (progress.step - progress.pruned_step >= kPruneEvery) prune(progress.pruned_step - kPruneEvery);
    }
    if (goal_ != kEnd) return kUnfinished;
    prune(0);
    return kFinished;
  }

 private:
  static constexpr int kPruneEvery = 20, kSlotsPerCandidate = 4;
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

  // What a step keeps: arcs of at least `score`, and states of more, or of as much up to `last_state`.
  struct Cut {
    float score;
    int last_state;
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
      empty_table();
      reach = attempt < 2 ? 1.5f * reach : infinity();
    }
    const Cut cut = choose(limits, reach > limits.beam ? count_within(limits.beam) : num_filled_);
    if (room_wanted() > history_.links.size()) {
      prune(0);  // Half the room must come free, which pays for going back to the start.
      if (2 * room_wanted() > history_.links.size()) return progress.needed = num_candidates_, kHistoryFull;
    }
    record(cut);
    const float usual = float(beams_.search_beam);
    if (cut.score < best_ - limits.beam) progress.widening = smaller(kWidening * limits.beam - usual, usual);
    else progress.widening *= kWideningDecay;
    return kUnfinished;
  }

  KERNEL int64 room_wanted() const { return int64(larger(progress.num_tokens, progress.num_links)) + num_candidates_; }

  // Lists at least the arcs that arrive within `reach` of the best, and finds that best.
  KERNEL void collect(const Step step, float reach) {
    const Range layer = history_.layer(progress.step);
    const Span<const Token> tokens{&history_.tokens[layer.begin], layer.size()};
    best_ = Expansion<Score>{graph_, batch_.labels, batch_.graphs.dests, scores_, step, tokens, candidates_, reach}
                .run(team_, shared_.counter);
    num_candidates_ = take(team_, shared_.counter);
  }

  // Joins every token to the final state.
  KERNEL void collect_partial() {
    const Range layer = history_.layer(progress.step);
    best_ = 0;
    num_candidates_ = layer.size();
    EACH_IN(team_, i, 0, smaller<int64>(layer.size(), candidates_.size())) {
      const Token token = history_.tokens[layer.begin + i];
      candidates_[i] = {int(i), token.state - graph_.num_states(), token.score, 0};
    }
    team_.sync();
  }

  // Finds the best score of each destination among the candidates of at least `floor`.
  KERNEL void merge(float floor) {
    // The table is sized for this step, to stay in cache, and at most half full: a probe always ends.
    const int64 size = smaller<int64>(int64(kSlotsPerCandidate) * num_candidates_, slots_.size());
    int bits = 1;
    while ((1ll << bits) < smaller<int64>(size, graph_.num_states())) ++bits;
    const bool direct = (1ll << bits) >= graph_.num_states();
    const unsigned mask = (1u << bits) - 1, multiplier = direct ? 1u << (32 - bits) : 0x9e3779b1u;
    if (num_ready_slots_ <= mask) {
      EACH_IN(team_, i, num_ready_slots_, mask + 1ll) slots_[i] = {-1, -infinity()};
      num_ready_slots_ = mask + 1ll;
      team_.sync();
    }
    const Span<const int> dests = batch_.graphs.dests;
    const int final_state = graph_.final_state();
    EACH_IN(team_, i, 0, num_candidates_) {  // A loop of its own, so that many of these loads are in flight at once.
      const int arc = candidates_[i].arc;
      candidates_[i].dest = arc < 0 ? final_state : dests[arc];
    }
    Tally filled{shared_.counter};
    EACH_IN(team_, i, 0, num_candidates_) {
      const float score = candidates_[i].score;
      const int state = candidates_[i].dest;
      if (score < floor) continue;
      unsigned slot = unsigned(state) * multiplier >> (32 - bits);
      int old;
      while (!claim(slots_[slot].state, state, old)) slot = (slot + 1) & mask;
      atomic_max(slots_[slot].score, score);
      candidates_[i].dest = int(slot);
      // A lone worker writes in any case, and counts only what is new: a branch would often be mispredicted.
      if (Team::size == 1 || old < 0) filled_[filled.next(old < 0)] = int(slot);
    }
    num_filled_ = filled.total(team_);
  }

  // Whether a slot was free or already the state's own, as it then is. Which of the two is unpredictable.
  static KERNEL bool claim(int& owner, int state, int& old) {
    old = Team::size == 1 ? owner : atomic_compare_swap(owner, -1, state);
    if (smaller(unsigned(~old), unsigned(old ^ state)) != 0) return false;
    if (Team::size == 1) owner = state;
    return true;
  }

  KERNEL void empty_table() {
    EACH_IN(team_, i, 0, num_filled_) slots_[filled_[i]] = {-1, -infinity()};
    team_.sync();
  }

  static KERNEL uint64 key_of(const Slot& slot) {
    return uint64(ordered_bits(slot.score)) << 32 | ~unsigned(slot.state);
  }

  KERNEL int count_within(float beam) {
    const float floor = best_ - beam;
    int count = 0;
    EACH_IN(team_, i, 0, num_filled_) count += slots_[filled_[i]].score >= floor;
    return team_.reduce(count, Plus());
  }

  KERNEL Cut choose(Limits limits, int in_beam) {
    const float beam = limits.beam;
    const int wanted = smaller(larger(in_beam, limits.min_active), limits.max_active);
    if (wanted == in_beam) return {best_ - beam, kMaxInt};
    if (wanted > num_filled_) return {-infinity(), kMaxInt};
    const uint64 key = select_largest(team_, shared_.histogram, num_filled_, wanted,
                                      [&](int64 i) { return key_of(slots_[filled_[i]]); });
    return {from_ordered_bits(unsigned(key >> 32)), int(~unsigned(key))};
  }

  // Appends the next layer, and the links into it.
  KERNEL void record(Cut cut) {
    const int t = progress.step, first_source = history_.token_splits[t];
    const float output_beam = float(beams_.output_beam), best = best_;
    const int first_token = progress.num_tokens, first_link = progress.num_links;
    Tally tokens{shared_.counter}, links{shared_.counter};
    EACH_IN(team_, i, 0, num_filled_) {
      Slot& slot = slots_[filled_[i]];
      if (slot.score <= cut.score && (slot.score < cut.score || slot.state > cut.last_state)) continue;
      const int token = first_token + tokens.next();
      history_.tokens[token] = {slot.state, slot.score - best, 0};
      prefetch(&graph_.splits[slot.state]);
      slot.state = -2 - token;
    }
    progress.num_tokens += tokens.total(team_);
    EACH_IN(team_, i, 0, num_candidates_) {
      const Candidate& candidate = candidates_[i];
      if (candidate.score < cut.score) continue;  // As are all that were not merged.
      const Slot& slot = slots_[candidate.dest];
      const float gap = slot.score - candidate.score;
      if (slot.state >= 0 || gap > output_beam) continue;
      const int dest = -2 - slot.state;
      history_.links[first_link + links.next()] = {first_source + candidate.source, dest, candidate.arc, gap};
    }
    progress.num_links += links.total(team_);
    if (team_.rank == 0) {
      history_.token_splits[t + 2] = progress.num_tokens;
      history_.link_splits[t + 1] = progress.num_links;
    }
    empty_table();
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
  int num_candidates_, num_filled_;
  int64 num_ready_slots_ = 0;  // These are empty between steps; the rest have never been written.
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
    const History home = histories.of(batch, utterance);
    // A lane that takes many utterances searches them all in its own memory, which stays mapped and in cache.
    History history = home;
    const bool borrows = scratch.history_room > 0 && histories.progress[utterance].step == 0;
    if (borrows) {
      history.tokens = scratch.tokens.row(team.lane, scratch.history_room).slice(0, home.tokens.size());
      history.links = scratch.links.row(team.lane, scratch.history_room).slice(0, home.links.size());
    }
    Search<Score> search(team, shared, batch, scores, utterance, beams, goal, history, scratch,
                         histories.progress[utterance]);
    search.progress.outcome = search.run();
    if (borrows) {
      EACH(i, search.progress.num_tokens) home.tokens[i] = history.tokens[i];
      EACH(i, search.progress.num_links) home.links[i] = history.links[i];
    }
    team.sync();  // Every worker has read the old progress.
    if (team.rank == 0) histories.progress[utterance] = search.progress;
  }
};
REGISTER(BeamSearch<float>);
REGISTER(BeamSearch<double>);

}  // namespace fsa

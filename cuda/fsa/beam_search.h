// Frame-synchronous beam search. A team takes one utterance at a time, with the loop over frames inside.
//
// A step keeps the states that its limits allow (search_limits.h), and the arcs that arrive at them
// with a score that would itself have passed. That rule names one set whatever the order of work, so
// the cut-offs used on the way there only save time.
#pragma once

#include "fsa/search_space.h"

namespace fsa {

// Each lane's own memory. For a step it has room for `room` candidates, a power of two.
struct SearchScratch {
  int64 room;
  Span<Candidate> candidates;  // [lane][room]
  Span<int> candidate_slots;  // [lane][room] -> slot
  Span<Slot> slots;  // [lane][2 * room]
  Span<int> slot_tokens;  // [lane][2 * room] -> token, or -1 for a state that is not kept
  Span<int> filled;  // [lane][room] -> slot
};

// Each lane's part of the pool of histories. The lane searches at its free end, and leaves there what pruning has
// kept: so the room that a search needs while it runs is paid for once per lane, not once per utterance.
struct Arenas {
  int64 first;  // Where the first lane's begins in the pool.
  int64 room;  // Of each.
  int64 least_free;  // An utterance that would have less than this to grow into waits for the next launch.
  Span<int64> used;  // [lane] zero on entry
};

// What merges the candidates of a step. `SearchScratch` gives the axes.
struct StepTable {
  Span<int> candidate_slots;
  Span<Slot> slots;
  Span<int> slot_tokens, filled;
};

// Where one search works.
struct SearchMemory {
  History history;
  Span<Candidate> candidates;
  StepTable table;
};

// On a GPU, a step of up to `kRoom` candidates has its table here, where atomics are several times as fast.
struct SearchShared {
  static constexpr int kRoom = Team::size == 1 ? 1 : 4 * Team::size;

  Slot slots[2 * kRoom];  // Empty between steps.
  int candidate_slots[kRoom], slot_tokens[2 * kRoom], filled[kRoom];
  int leader;  // kMaxInt between steps.
  Histogram histogram;

  // A barrier.
  KERNEL void prepare(Team& team) {
    EACH(i, 2 * kRoom) slots[i] = {kFreeKey, -infinity()};
    if (team.rank == 0) leader = kMaxInt;
    Tally::prepare(team);
  }
};

// How far to go.
enum Goal {
  kEnd,  // The utterance ends with its frames.
  kPause,  // More frames may come: stop short of those that might be closing ones.
  kPeek,  // Take every frame as if more were to come, and only append to the history, so as to be undone.
};

template <class Space>
class Search {
 public:
  KERNEL Search(Team& team, SearchShared& shared, const Utterances& batch, const Space& space, int utterance,
                const Beams& beams, int goal, const SearchMemory& memory, const Progress& progress)
      : progress(progress), team_(team), shared_(shared), batch_(batch), space_(space), utterance_(utterance),
        rules_{beams, space.closing(beams)}, goal_(goal), history_(memory.history),
        candidates_(memory.candidates), large_table_(memory.table) {}

  Progress progress;  // Every worker keeps the same copy.

  KERNEL int run() {
    if (space_.num_states() == 0) return kNoPath;
    if (team_.rank == 0 && progress.step == 0) {
      history_.tokens[0] = {space_.start(history_), 0.0f};
      history_.token_splits[0] = history_.link_splits[0] = 0;
      history_.token_splits[1] = 1;
    }
    if (progress.step == 0) progress.num_tokens = 1;
    shared_.prepare(team_);
    const int steps_left_over = goal_ == kEnd ? 0 : goal_ == kPeek ? 1 : 1 + SearchRules::kClosingFrames;
    const int end = batch_.num_steps(utterance_) - steps_left_over;
    for (int checked = progress.step; progress.step < end;) {
      interruption_point();
      if (progress.step == checked) {
        checked += smaller(end - checked, int(kCheckEvery));
        if (batch_.steps(utterance_, {progress.step, checked}).spoiled(team_)) return kBadLogProb;
      }
      const int outcome = advance();
      if (outcome != kUnfinished) return outcome;
      if (progress.step - progress.pruned_step >= kPruneEvery) prune(progress.pruned_step - kPruneEvery);
    }
    if (goal_ != kEnd) {
      // A stream goes on to read every link that is left, so it pays to prune early.
      if (progress.step - progress.pruned_step >= kPruneEvery / 2) prune(progress.pruned_step - kPruneEvery);
      return kUnfinished;
    }
    prune(0);
    int widest = 0;
    EACH_IN(team_, t, 0, progress.step) widest = larger(widest, history_.step(int(t)).size());
    progress.widest = team_.reduce(widest, Max());
    return kFinished;
  }

 private:
  static constexpr int kPruneEvery = 20, kCheckEvery = 16;  // Steps.
  static constexpr int kSlotsPerCandidate = 4, kLargeGraph = 10000, kSteadySteps = 5;
  static constexpr float kDepthMargin = 1.0f;

  // What a step keeps: arcs of at least `score`, and states of more, or of as much up to `last_state`.
  struct Cut {
    float score;
    int last_state;
  };

  KERNEL void prune(int first) {
    if (goal_ == kPeek) return;
    team_.sync();  // The last split is written.
    history_.prune(team_, larger(first, 0), progress.step, float(rules_.beams.output_beam));
    progress.pruned_step = progress.step;
    progress.num_tokens = history_.token_splits[progress.step + 1];
    progress.num_links = history_.link_splits[progress.step];
  }

  // Takes one step, or says why not and leaves the history fit to resume from.
  KERNEL int advance() {
    const Step step = batch_.step(utterance_, progress.step);
    const int frames_left = goal_ == kPeek ? kMaxInt : batch_.num_steps(utterance_) - 1 - progress.step;
    const bool last = frames_left == 0;
    Limits limits = rules_.limits(progress.steering, frames_left, false);
    float reach = space_.num_states() <= limits.min_active ? infinity() : limits.beam;
    // Where the beam was too narrow for `min_active`, it is likely to be so again.
    if (Space::kListsExactly) reach = larger(reach, depth_past_beam_ + kDepthMargin / 2);
    // A pause's steps are alike: a little more than the last one's depth is likely to find all that this one keeps.
    const float full_reach = reach;
    if (progress.depth > 0 && progress.steering.steps_led >= kSteadySteps && frames_left > 1)
      reach = smaller(reach, larger(progress.depth + kDepthMargin, limits.inner_beam));
    // Listing every arc costs little in a small graph, and much in one whose states may have thousands.
    const int attempts = space_.num_states() < kLargeGraph ? 2 : 6;
    for (int attempt = 0;;) {
      collect(step, reach);
      if (num_candidates_ == 0 && last && rules_.beams.allow_partial) collect_partial();
      if (num_candidates_ > candidates_.size()) return lacking(kScratchFull);
      if (!(best_ < infinity())) return kBadGraphScore;
      if (num_candidates_ == 0) return kNoPath;
      merge(best_ - reach);
      limits = rules_.limits(progress.steering, frames_left, is_best(progress.steering.leader));
      const bool is_short = reach < full_reach;
      if (is_short ? num_filled_ > limits.max_active : num_filled_ >= limits.min_active || reach == infinity()) break;
      team_.sync();  // Every worker has looked the leader up.
      empty_table();
      if (is_short) reach = full_reach;
      else reach = attempt++ < attempts ? 1.5f * reach : infinity();
    }
    if (room_wanted() > history_.links.size()) {
      prune(0);  // Half the room must come free, which pays for going back to the start.
      if (2 * room_wanted() > history_.links.size()) return lacking(kHistoryFull);
    }
    const int in_beam = reach > limits.beam ? count_from(best_ - limits.beam) : num_filled_;
    const int in_inner_beam = in_beam > limits.max_active ? count_from(best_ - limits.inner_beam) : 0;
    const Cut cut = under_ceiling(least_score(limits, in_beam, in_inner_beam), limits.ceiling);
    const int leader = record(cut);
    const bool too_few = cut.score < best_ - limits.beam, too_many = in_inner_beam > limits.max_active;
    progress.depth = in_beam > limits.max_active ? best_ - cut.score : 0.0f;
    depth_past_beam_ = too_few && cut.score > -infinity() ? best_ - cut.score : -infinity();
    progress.steering = rules_.after(progress.steering, {too_few, too_many, leader});
    return kUnfinished;
  }

  KERNEL int lacking(Outcome outcome) {
    progress.needed = num_candidates_;
    return outcome;
  }

  KERNEL int64 room_wanted() const { return int64(progress.size()) + num_candidates_; }

  // Lists at least the arcs that arrive within `reach` of the best, and finds that best.
  KERNEL void collect(const Step step, float reach) {
    const Range layer = history_.layer(progress.step);
    const Span<const Token> tokens{&history_.tokens[layer.begin], layer.size()};
    const Span<int> places = history_.places_in(layer);
    const Frontier frontier{tokens, {places.data, places.size()}, progress.steering.leader};
    const Listed listed = space_.expand(team_, shared_.histogram, step, frontier, reach);
    num_candidates_ = listed.count, best_ = listed.best;
  }

  // Joins every token to the final state.
  KERNEL void collect_partial() {
    const Range layer = history_.layer(progress.step);
    best_ = 0;
    num_candidates_ = layer.size();
    EACH_IN(team_, i, 0, smaller<int64>(layer.size(), candidates_.size())) {
      const Token token = history_.tokens[layer.begin + i];
      candidates_[i] = {int(i), token.state - space_.num_states(), token.score, space_.final_state()};
    }
    team_.sync();
  }

  KERNEL bool is_step_small() const { return Team::size > 1 && num_candidates_ <= SearchShared::kRoom; }

  KERNEL StepTable step_table() const {
    constexpr int kRoom = SearchShared::kRoom;
    if (is_step_small())
      return {{shared_.candidate_slots, kRoom}, {shared_.slots, 2 * kRoom}, {shared_.slot_tokens, 2 * kRoom},
              {shared_.filled, kRoom}};
    return large_table_;
  }

  // Finds the best score of each destination among the candidates of at least `floor`.
  KERNEL void merge(float floor) {
    const StepTable own = step_table();
    // The table is sized for this step, to stay in cache, and at most half full: a claim never fails.
    const int64 size = smaller<int64>(int64(kSlotsPerCandidate) * num_candidates_, own.slots.size());
    table_bits_ = table_bits(smaller<int64>(size, space_.num_states()));
    if (!is_step_small() && ready_bits_ < table_bits_) {
      EACH_IN(team_, i, ready_bits_ ? 1ll << ready_bits_ : 0, 1ll << table_bits_)
        own.slots[i] = {kFreeKey, -infinity()};
      ready_bits_ = table_bits_;
      team_.sync();
    }
    const Table<Slot> table{own.slots, table_bits_};
    const unsigned multiplier = hash_multiplier(table);
    Tally filled(team_);
    EACH_IN(team_, i, 0, num_candidates_) {
      const float score = candidates_[i].score;
      const unsigned hash = unsigned(candidates_[i].dest) * multiplier;
      if (score < floor) continue;
      const auto claim = space_.claim(table, int(i), hash);
      atomic_max(own.slots[claim.slot].score, score);
      own.candidate_slots[i] = claim.slot;
      // A lone worker writes in any case, and counts only what is new: a branch would often be mispredicted.
      if (Team::size == 1 || claim.is_new) own.filled[filled.next(claim.is_new)] = claim.slot;
    }
    num_filled_ = filled.total();
  }

  // A state's hash is the state times this. A table with a slot for every state needs no scattering.
  KERNEL unsigned hash_multiplier(const Table<Slot>& table) const {
    return (1ll << table.bits) >= space_.num_states() ? table.in_order(1) : scattered(1);
  }

  KERNEL bool is_best(int state) const {
    const Table<Slot> table{step_table().slots, table_bits_};
    const auto matches = [&](int key) { return space_.state_of(key) == state; };
    const int slot = table.find(unsigned(state) * hash_multiplier(table), matches);
    return slot >= 0 && table.slots[slot].score == best_;
  }

  // No barrier follows: listing the next candidates has one.
  KERNEL void empty_table() {
    const StepTable own = step_table();
    EACH_IN(team_, i, 0, num_filled_) own.slots[own.filled[i]] = {kFreeKey, -infinity()};
  }

  // How many states have at least this score. A barrier.
  KERNEL int count_from(float floor) {
    const StepTable own = step_table();
    int count = 0;
    EACH_IN(team_, i, 0, num_filled_) count += own.slots[own.filled[i]].score >= floor;
    return team_.reduce(count, Plus());
  }

  // The cut that keeps exactly the `count` best states, ties going to the lower. A barrier.
  KERNEL Cut cut_at_rank(int count) {
    const StepTable own = step_table();
    const auto rank_key = [&](int64 i) {
      const Slot& slot = own.slots[own.filled[i]];
      return uint64(ordered_bits(slot.score)) << 32 | ~unsigned(space_.state_of(slot.key));
    };
    const uint64 key = select_largest(team_, shared_.histogram, num_filled_, count, rank_key);
    return {from_ordered_bits(unsigned(key >> 32)), int(~unsigned(key))};
  }

  // The score of the `count`-th best state. A barrier.
  KERNEL float score_at_rank(int count) {
    const StepTable own = step_table();
    const Span<int> keys = own.slot_tokens;  // Free until the step is recorded. The selection reads them many times.
    EACH_IN(team_, i, 0, num_filled_) keys[i] = int(ordered_bits(own.slots[own.filled[i]].score));
    const auto key_of = [&](int64 i) { return unsigned(keys[i]); };  // Each worker reads only those that it wrote.
    return from_ordered_bits(unsigned(select_largest(team_, shared_.histogram, num_filled_, count, key_of)));
  }

  // The least score that the limits keep, but for their ceiling.
  KERNEL float least_score(const Limits& limits, int in_beam, int in_inner_beam) {
    const int wanted = smaller(larger(in_beam, limits.min_active), limits.max_active);
    if (wanted == in_beam) return best_ - limits.beam;
    if (wanted > num_filled_) return -infinity();
    if (in_inner_beam >= wanted) return best_ - limits.inner_beam;
    return score_at_rank(wanted);
  }

  KERNEL Cut under_ceiling(float floor, int ceiling) {
    if (num_filled_ > ceiling && count_from(floor) > ceiling) return cut_at_rank(ceiling);
    return {floor, kMaxInt};
  }

  // Appends the next layer, and the links into it. Returns the lowest of its best states.
  KERNEL int record(Cut cut) {
    const int t = progress.step, first_source = history_.token_splits[t];
    const float output_beam = float(rules_.beams.output_beam), best = best_;
    const int first_token = progress.num_tokens, first_link = progress.num_links;
    const StepTable own = step_table();
    Tally tokens(team_), links(team_);
    EACH_IN(team_, i, 0, num_filled_) {
      const int at = own.filled[i];
      const Slot slot = own.slots[at];
      const int state = space_.state_of(slot.key);
      if (slot.score <= cut.score && (slot.score < cut.score || state > cut.last_state)) {
        own.slot_tokens[at] = -1;
        continue;
      }
      const int token = first_token + tokens.next();
      history_.tokens[token] = {state, slot.score - best};
      space_.keep(history_, token, slot.key);
      own.slot_tokens[at] = token;
      if (slot.score == best) atomic_min(shared_.leader, state);
    }
    progress.num_tokens += tokens.total();
    if (team_.rank == 0) history_.token_splits[t + 2] = progress.num_tokens;
    const int leader = shared_.leader;
    EACH_IN(team_, i, 0, num_candidates_) {
      const Candidate& candidate = candidates_[i];
      if (candidate.score < cut.score) continue;  // As are all that were not merged.
      const int at = own.candidate_slots[i], dest = own.slot_tokens[at];
      const float gap = own.slots[at].score - candidate.score;
      if (dest < 0 || gap > output_beam) continue;
      history_.links[first_link + links.next()] = {first_source + candidate.source, dest, candidate.arc, gap};
    }
    progress.num_links += links.total();
    if (team_.rank == 0) {
      history_.link_splits[t + 1] = progress.num_links;
      shared_.leader = kMaxInt;
    }
    empty_table();
    ++progress.step;
    return leader;
  }

  Team& team_;
  SearchShared& shared_;
  const Utterances& batch_;
  const Space space_;
  const int utterance_;
  const SearchRules rules_;
  const int goal_;
  const History& history_;
  const Span<Candidate>& candidates_;
  const StepTable& large_table_;
  float best_;
  float depth_past_beam_ = -infinity();  // How far below its best the last step was cut, if `min_active` decided that.
  int num_candidates_, num_filled_, table_bits_;
  int ready_bits_ = 0;  // A table of this size in the scratch is empty between steps. The rest has never been written.
};

// The searches of a batch.
struct Searches {
  Utterances batch;
  Beams beams;
  int goal;
  Histories histories;
  SearchScratch scratch;
  Arenas arenas;
  Span<const int> pending;  // The utterances to search, which are dealt out among the teams.

  // `space_of(utterance, candidates)` makes a space.
  template <class SpaceOf>
  KERNEL void run(Team& team, SpaceOf space_of) const {
    SHARED(SearchShared, shared);
    const int own = team.count == arenas.used.size() ? team.index : team.lane;  // A team's own, if there are enough.
    for (int64 turn = team.index; turn < pending.size(); turn += team.count) {
      const int utterance = pending[turn];
      const int64 arena = arenas.first + own * arenas.room, begin = arena + arenas.used[own];
      const int64 end = smaller(arena + arenas.room, begin + kMaxInt), old_begin = histories.pool.starts[utterance];
      Progress progress = histories.progress[utterance];
      const bool fits = progress.size() + arenas.least_free <= arena + arenas.room - begin;
      if (fits) {
        if (begin != old_begin) histories.pool.copy(team, progress, old_begin, histories.pool, begin);
        const int64 lane = team.lane, room = scratch.room;
        const StepTable table{scratch.candidate_slots.row(lane, room), scratch.slots.row(lane, 2 * room),
                              scratch.slot_tokens.row(lane, 2 * room), scratch.filled.row(lane, room)};
        const SearchMemory memory{histories.within(batch, utterance, begin, end), scratch.candidates.row(lane, room),
                                  table};
        auto space = space_of(utterance, memory.candidates);
        Search<decltype(space)> search(team, shared, batch, space, utterance, beams, goal, parked(team, memory),
                                       progress);
        const int outcome = search.run();
        progress = search.progress;
        progress.outcome = outcome;
      } else {
        progress.outcome = kHistoryFull;
        progress.needed = 0;
      }
      team.sync();  // Every worker has read the old values.
      if (team.rank == 0) {
        histories.progress[utterance] = progress;
        if (fits) {
          histories.pool.starts[utterance] = begin;
          arenas.used[own] += progress.size();
        }
      }
      team.sync();  // The next turn reads `used`.
    }
  }
};

}  // namespace fsa

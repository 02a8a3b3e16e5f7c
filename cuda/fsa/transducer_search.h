// One frame of a transducer's beam search through a graph. One team takes one stream.
//
// A hypothesis is a graph state with a context. It takes the blank, staying where it is, or one of
// its state's arcs. Of the hypotheses so reached, a step keeps those within `beam` of the best; of
// those, the best `max_states`; and of those, the ones in the best `max_contexts` contexts. It keeps
// the links into them that are blanks or arrive within the beam. Ties go to the earlier source and
// arc, so the rule names one record whatever the order of work.
#pragma once

#include "fsa/transducer_filters.h"
#include "fsa/transducer_moves.h"
#include "team/simd.h"

namespace fsa {

struct RnntLimits {
  double beam;
  int max_states;
  int max_contexts;
};

struct RnntShared {
  int counter;
  Histogram histogram;
};

class RnntStep {
 public:
  KERNEL RnntStep(Team& team, RnntShared& shared, const RnntStream& stream, RnntCursor cursor, RnntLimits limits,
                  Span<const float> log_probs, Span<int> scratch)
      : team(team), shared_(shared), stream_(stream), cursor_(cursor), limits_(limits), log_probs_(log_probs),
        last_(stream.record(cursor.record)), speller_{last_.contexts, stream.history}, scratch_(scratch, 0) {}

  KERNEL RnntCursor run() {
    int spoiled = 0;
    EACH(i, log_probs_.size()) spoiled |= !(log_probs_[i] < infinity());
    if (team.reduce(spoiled, BitOr())) return {kRnntBadLogProb};
    if (!lay_out_arrivals()) return scratch_.full(kRnntScratchFull);
    if (stream_.has_packed_floats()) score_arrivals([&](int64 arc) { return stream_.packed_score(arc); });
    else score_arrivals([&](int64 arc) { return stream_.score(arc); });
    best_ = best_arrival();
    if (!(best_ < infinity())) return {kRnntBadGraphScore};
    if (!choose_states() || !choose_contexts()) return scratch_.full(kRnntScratchFull);
    return append();
  }

 private:
  // Arrivals are listed by source: first its blank, and then its arcs.
  KERNEL bool lay_out_arrivals() {
    const int count = int(last_.hypotheses.size());
    const auto size_of = [&](int64 source) { return arcs_of(source).size() + 1; };
    int64 total = 0;
    EACH(source, count) total += size_of(source);
    arrivals_ = scratch_.take<float>(team.reduce(total, Plus()));
    blanks_ = scratch_.take<int>(count);
    if (scratch_.overflowed()) return false;
    pack<int>(
        team, Range{0, count}, 0, [&](int source, int&) { return size_of(source); },
        [&](int source, int, int position) { blanks_[source] = position; });
    return true;
  }

  KERNEL Range arcs_of(int64 source) const { return stream_.arcs(last_.hypotheses[source].state); }
  KERNEL Span<const float> row_of(int context) const { return log_probs_.row(context, stream_.vocab_size); }

  // Calls `visit(crew, source, its arcs, their arrivals)`. Ends with a barrier.
  template <class Visit>
  KERNEL void each_source(Visit visit) const {
    each_range(
        team, last_.hypotheses.size(), [&](int64 source) { return arcs_of(source); },
        [&](auto& crew, int64 source, Range arcs) {
          visit(crew, int(source), arcs, arrivals_.slice(blanks_[source] + 1, blanks_[source] + 1 + arcs.size()));
        });
  }

  template <class ScoreOf>
  KERNEL void score_arrivals(ScoreOf score_of) {
    each_source([&](auto& crew, int source, Range arcs, Span<float> arrivals) {
      const RnntHypothesis from = last_.hypotheses[source];
      const Span<const float> row = row_of(from.context);
      const RnntStream stream = stream_;  // A copy, which no store can alias.
      if (crew.rank == 0) arrivals_[blanks_[source]] = from.score + row[0];
      SIMD_LOOP for (int i = crew.rank; i < arcs.size(); i += crew.size) {
        const int64 arc = int64(arcs.begin) + i;
        const int label = int(smaller<unsigned>(stream.labels[arc], stream.vocab_size - 1));
        const float score = from.score + score_of(arc) + row[label];
        arrivals[i] = stream.reads_frame(arc) ? score : -infinity();
      }
    });
  }

  // NaN if any arrival is. Integers are compared, since a maximum of floats does not vectorise.
  KERNEL float best_arrival() const {
    const auto ordered = [](int bits) { return bits ^ (bits >> 31 & kMaxInt); };  // Its own inverse.
    int best = ordered(bit_cast<int>(-infinity())), spoiled = 0;
    EACH(i, arrivals_.size()) {
      const int bits = bit_cast<int>(arrivals_[i]);
      best = larger(best, ordered(bits));
      spoiled |= (bits & kMaxInt) > bit_cast<int>(infinity());
    }
    return bit_cast<float>(ordered(team.reduce(spoiled ? kMaxInt : best, Max())));
  }

  KERNEL float floor_at(float reach) const { return larger(kLowestFloat, best_ - reach); }

  KERNEL int count_within(float reach) const {
    const float floor = floor_at(reach);
    int count = 0;
    EACH(i, arrivals_.size()) count += arrivals_[i] >= floor;
    return team.reduce(count, Plus());
  }

  // The move of a source along an arc, or with -1 its blank.
  KERNEL RnntMove move_of(int source, int arc, float score) const {
    const RnntHypothesis from = last_.hypotheses[source];
    return {from.context, arc < 0 ? 0 : stream_.labels[arc], arc < 0 ? from.state : stream_.dests[arc], score};
  }

  // A wide beam holds far more arrivals than `max_states` keeps. So only the best few are merged, and
  // more if those have too few destinations: that saves time, and changes nothing.
  KERNEL bool choose_states() {
    constexpr int kBisections = 10;
    constexpr float kFirstReach = 16;
    const int in_beam = count_within(float(limits_.beam));
    for (int64 wanted = 2ll * limits_.max_states;; wanted *= 3) {
      float too_short = 0, reach = float(limits_.beam);
      int count = in_beam;
      for (int i = 0; i < kBisections && count > wanted + wanted / 2; ++i) {
        const float middle = smaller((too_short + reach) / 2, 2 * too_short + kFirstReach);
        const int found = count_within(middle);
        if (found < wanted) too_short = middle;
        else reach = middle, count = found;
      }
      states_.allocate(scratch_, speller_, count);
      if (scratch_.overflowed()) return false;
      list_moves(floor_at(reach));
      states_.merge(team);
      if (count == in_beam || states_.winners.size() >= limits_.max_states) break;
    }
    states_.trim(team, shared_.histogram, limits_.max_states);
    return true;
  }

  KERNEL void list_moves(float floor) {
    const int size = int(arrivals_.size()), num_sources = int(blanks_.size());
    int source = 0;  // A worker's blocks ascend.
    pack<RnntBlock>(
        team, Range{0, RnntBlock::count_for(size)}, 0,
        [&](int i, RnntBlock& block) {
          block = RnntBlock(i, size, [&](int64 arrival) { return arrivals_[arrival] >= floor; });
          return block.num_passed;
        },
        [&](int, RnntBlock block, int position) {
          block.each_passed([&](int arrival) {
            while (source + 1 < num_sources && blanks_[source + 1] <= arrival) ++source;
            const int offset = arrival - blanks_[source];
            const int arc = offset ? arcs_of(source).begin + offset - 1 : -1;
            states_.moves[position++] = move_of(source, arc, arrivals_[arrival]);
          });
        });
  }

  // Merges the chosen states once more, as if all were in one graph state.
  KERNEL bool choose_contexts() {
    contexts_.allocate(scratch_, speller_, int(states_.winners.size()));
    if (scratch_.overflowed()) return false;
    EACH(i, states_.winners.size()) {
      contexts_.moves[i] = states_.moves[states_.winners[i]];
      contexts_.moves[i].state = 0;
    }
    contexts_.merge(team);
    contexts_.trim(team, shared_.histogram, limits_.max_contexts);
    sort_by(team, contexts_.winners,
            [&](int a, int b) { return speller_.compare(contexts_.moves[a], contexts_.moves[b]) < 0; });
    EACH(i, contexts_.winners.size()) contexts_.slot_of(contexts_.winners[i]).kept_as = int(i);
    team.sync();
    return true;
  }

  KERNEL RnntCursor append() {
    const int num_contexts = int(contexts_.winners.size()), history = stream_.history;
    int num_hypotheses = 0;
    EACH(i, states_.winners.size()) num_hypotheses += contexts_.slot_of(i).kept_as >= 0;
    num_hypotheses = team.reduce(num_hypotheses, Plus());
    RnntArena log(stream_.log, cursor_.end);
    const Span<RnntHeader> header = log.take<RnntHeader>(1);
    const Span<int> contexts = log.take<int>(int64(num_contexts) * history);
    const Span<RnntHypothesis> hypotheses = log.take<RnntHypothesis>(num_hypotheses);
    if (log.overflowed()) return log.full(kRnntLogFull);

    EACH(context, num_contexts) {
      const RnntMove move = contexts_.moves[contexts_.winners[context]];
      for (int i = 0; i < history; ++i) contexts[context * history + i] = speller_.token(move, i);
    }
    pack<int>(
        team, Range{0, int(states_.winners.size())}, 0,
        [&](int i, int& context) { return (context = contexts_.slot_of(i).kept_as) >= 0; },
        [&](int i, int context, int position) {
          const RnntMove move = states_.moves[states_.winners[i]];
          hypotheses[position] = {move.state, context, move.score - best_};
          states_.slot_of(states_.winners[i]).kept_as = position;
        });
    const int num_links = find_links(log.rest<RnntLink>());
    const Span<RnntLink> links = log.take<RnntLink>(num_links);
    if (log.overflowed()) return log.full(kRnntLogFull);
    if constexpr (Team::size > 1) {  // A single worker finds them in order.
      sort_by(team, links, [](RnntLink a, RnntLink b) {
        return a.source != b.source ? a.source < b.source : a.arc < b.arc;
      });
    }
    if (team.rank == 0) header[0] = {cursor_.record, num_contexts, num_hypotheses, num_links};
    return {kRnntDone, cursor_.end, int(log.used), num_contexts};
  }

  // Counts the links into the kept hypotheses, and writes those that fit.
  KERNEL int find_links(Span<RnntLink> links) {
    RnntLabelFilter wanted;  // An arc into a kept context has its last token, or else 0.
    wanted.add(0);
    EACH(i, contexts_.winners.size()) {
      wanted.add(speller_.token(contexts_.moves[contexts_.winners[i]], stream_.history - 1));
    }
    if (team.rank == 0) shared_.counter = 0;
    wanted.share(team);
    const auto try_link = [&](int source, int arc) {
      const RnntMove move = move_of(source, arc, 0);
      const int dest = states_.kept_as(move);
      if (dest < 0) return;
      const int position = atomic_add(shared_.counter, 1);
      if (position < links.size()) links[position] = {source, dest, arc, row_of(move.context)[move.label]};
    };
    const float floor = floor_at(float(limits_.beam));
    each_source([&](auto& crew, int source, Range arcs, Span<float> arrivals) {
      if (crew.rank == 0 && arrivals_[blanks_[source]] > -infinity()) try_link(source, -1);
      const Span<const int> labels = stream_.labels.slice(arcs.begin, arcs.end);
      const auto passes = [=](int64 i) { return wanted.may_hold(labels[i]) & (arrivals[i] >= floor); };
      EACH_IN(crew, block, 0, RnntBlock::count_for(arcs.size())) {
        RnntBlock(int(block), arcs.size(), passes).each_passed([&](int i) { try_link(source, arcs.begin + i); });
      }
    });
    return take(team, shared_.counter);
  }

  Team& team;  // Named for EACH.
  RnntShared& shared_;
  const RnntStream stream_;
  const RnntCursor cursor_;
  const RnntLimits limits_;
  const Span<const float> log_probs_;  // [context][label]
  const RnntRecord last_;
  const RnntSpeller speller_;
  RnntArena scratch_;
  Span<float> arrivals_;  // The score with which each blank and arc arrives.
  Span<int> blanks_;  // [source] -> arrival
  float best_;
  RnntMoves states_, contexts_;
};

struct RnntAdvance {
  RnntStreams streams;
  RnntLimits limits;
  Span<const float> log_probs;  // [stream][context][label]
  int64 room;
  Span<int> scratch;  // [lane][room]
  Span<RnntCursor> next;  // [stream]

  KERNEL void operator()(Team& team) const {
    SHARED(RnntShared, shared);
    int64 first_row = 0;
    EACH(i, team.index) first_row += streams.cursors[i].num_contexts;
    first_row = team.reduce(first_row, Plus());
    const RnntCursor cursor = streams.cursors[team.index];
    const int64 width = streams.vocab_size;
    const Span<const float> rows = log_probs.slice(first_row * width, (first_row + cursor.num_contexts) * width);
    const RnntCursor reached =
        RnntStep(team, shared, streams[team.index], cursor, limits, rows, scratch.row(team.lane, room)).run();
    if (team.rank == 0) next[team.index] = reached;
  }
};
REGISTER_SIMD(RnntAdvance);

}  // namespace fsa

// The ways to extend a transducer's hypotheses by a frame, and the merging of those that end alike.
// Contexts are compared token by token, so neither their length nor the vocabulary has a limit.
#pragma once

#include "fsa/transducer_streams.h"
#include "team/select.h"
#include "team/table.h"

namespace fsa {

struct RnntMove {
  int context;  // The source's.
  int label;  // 0 leaves the context as it is.
  int state;  // The destination.
  float score;
};

struct RnntSlot {
  int key;  // Any of the moves that end here.
  float score;  // Their best.
  int winner;  // The first of them to have it.
  int kept_as;  // Its number in the next record, or -1.
};

// The contexts that moves lead to.
struct RnntSpeller {
  Span<int> contexts;  // [context][history] of the sources
  int history;

  KERNEL int token(const RnntMove& move, int i) const {
    const int shifted = i + (move.label != 0);
    return shifted == history ? move.label : contexts[int64(move.context) * history + shifted];
  }
  // Negative, zero or positive, in lexicographic order.
  KERNEL int compare(const RnntMove& a, const RnntMove& b) const {
    for (int i = 0; i < history; ++i)
      if (const int difference = token(a, i) - token(b, i)) return difference;
    return 0;
  }
  KERNEL unsigned hash(const RnntMove& move) const {
    uint64 hash = scattered(int64(move.state));
    for (int i = 0; i < history; ++i) hash = scattered(int64((hash ^ hash >> 32) + token(move, i)));
    return unsigned(hash >> 32);
  }
};

// A list of moves, and a hash table that merges those with one state and context.
class RnntMoves {
 public:
  Span<RnntMove> moves;
  Span<int> winners;  // The best move to each destination, in the order of `moves`.

  // The table is at most half full, so a claim never fails.
  KERNEL void allocate(RnntArena& arena, RnntSpeller speller, int count) {
    speller_ = speller;
    table_.bits = table_bits(2ll * count);
    moves = arena.take<RnntMove>(count);
    winners = arena.take<int>(count);
    slot_of_move_ = arena.take<int>(count);
    table_.slots = arena.take<RnntSlot>(1ll << table_.bits);
  }

  // Finds the winners, once `moves` is filled. A barrier, before and after.
  KERNEL void merge(Team& team) {
    EACH(i, table_.slots.size()) table_.slots[i] = {kFreeKey, -infinity(), kMaxInt, -1};
    team.sync();
    EACH(i, moves.size()) {
      const auto matches = [&](int other) { return end_alike(moves[other], moves[i]); };
      const int slot = table_.claim(int(i), speller_.hash(moves[i]), matches).slot;
      atomic_max(table_.slots[slot].score, moves[i].score);
      slot_of_move_[i] = slot;
    }
    team.sync();
    EACH(i, moves.size()) atomic_min(slot_of(i).winner, moves[i].score == slot_of(i).score ? int(i) : kMaxInt);
    team.sync();
    winners.length = pack<int>(
        team, Range{0, int(moves.size())}, 0, [&](int i, int&) { return slot_of(i).winner == i; },
        [&](int i, int, int position) { winners[position] = i; });
  }

  // Keeps the best `limit` winners, ties going to the earlier.
  KERNEL void trim(Team& team, Histogram& histogram, int limit) {
    const int count = int(winners.size());
    if (count <= limit) return;
    const auto key_of = [&](int64 i) { return uint64(ordered_bits(moves[winners[i]].score)) << 32 | ~unsigned(i); };
    const uint64 least = select_largest(team, histogram, count, limit, key_of);
    winners.length = pack<int>(
        team, Range{0, count}, 0, [&](int i, int& winner) { return winner = winners[i], key_of(i) >= least; },
        [&](int, int winner, int position) { winners[position] = winner; });
  }

  KERNEL RnntSlot& slot_of(int64 move) const { return table_.slots[slot_of_move_[move]]; }

  // What the destination of any move is kept as, or -1.
  KERNEL int kept_as(const RnntMove& move) const {
    const int slot = table_.find(speller_.hash(move), [&](int other) { return end_alike(moves[other], move); });
    return slot < 0 ? -1 : table_.slots[slot].kept_as;
  }

 private:
  KERNEL bool end_alike(const RnntMove& a, const RnntMove& b) const {
    return a.state == b.state && speller_.compare(a, b) == 0;
  }

  RnntSpeller speller_;
  Table<RnntSlot> table_;
  Span<int> slot_of_move_;
};

// A bitonic sort in place, for short lists with an order that no integer key gives. Ends with a barrier.
template <class T, class Before>
KERNEL void sort_by(Team& team, Span<T> items, Before before) {
  team.sync();
  for (int64 run = 1; run < items.size(); run *= 2) {
    for (int64 step = run; step > 0; step /= 2) {
      EACH(i, items.size()) {
        const int64 other = i ^ (step == run ? 2 * run - 1 : step);
        if (other <= i || other >= items.size() || !before(items[other], items[i])) continue;
        const T item = items[i];
        items[i] = items[other], items[other] = item;
      }
      team.sync();
    }
  }
}

}  // namespace fsa

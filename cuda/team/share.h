// Ways to share uneven work within a team. Every worker must call them, with the same counts.
#pragma once

#include "team/team.h"

namespace fsa {

template <class Source>
struct DealtArc {
  Source source;
  int arc;
  bool is_own;  // If not, it is a copy of another worker's, which fills up the last round.
};

// Deals out the arcs in [source.begin, source.end) of `source = open(i)`, i < count, in rounds of `kHand` for each
// worker, whose loads can then wait together. All call `visit(hand)` at each round, so it may use collectives.
// `Count` must hold the arcs of as many sources as there are workers, and a round more. No barrier follows.
template <int kHand, class Count, class Crew, class Open, class Visit>
KERNEL void deal_arcs(Crew& crew, int count, Open open, Visit visit) {
  using Source = decltype(open(0));
  struct Opened {
    Count arcs_before[Crew::size];
    Source sources[Crew::size];
  };
  SHARED(Opened, opened);
  for (int64 base = 0; base < count; base += Crew::size) {
    const Source own = base + crew.rank < count ? open(int(base + crew.rank)) : Source{};
    Count total;
    const Count before = crew.scan(Count(own.end - own.begin), total);  // By now the last sources have been read.
    opened.arcs_before[crew.rank] = before;
    opened.sources[crew.rank] = own;
    crew.sync();
    for (Count first = 0; first < total; first += kHand * Crew::size) {
      DealtArc<Source> hand[kHand];
      for (int k = 0; k < kHand; ++k) {
        const Count wanted = first + (k * Crew::size + crew.rank), position = smaller<Count>(wanted, total - 1);
        int owner = 0;
        for (int step = Crew::size / 2; step; step /= 2)
          owner += opened.arcs_before[owner + step] <= position ? step : 0;
        const Source source = opened.sources[owner];
        hand[k] = {source, source.begin + int(position - opened.arcs_before[owner]), wanted < total};
      }
      visit(hand);
    }
  }
}

// Calls `visit(source, arc)` for every arc in [source.begin, source.end) of `source = open(i)`,
// i < count, sharing out arcs rather than states. The result of `open` must not depend on the visits.
// Ends with a barrier.
template <class Crew, class Open, class Visit>
KERNEL void each_arc(Crew& crew, int count, Open open, Visit visit) {
  if constexpr (Crew::size == 1) {
    interruption_point();
    for (int i = 0; i < count; ++i) {
      const auto source = open(i);
      for (int arc = source.begin; arc < source.end; ++arc) visit(source, arc);
    }
  } else {
    deal_arcs<1, int64>(crew, count, open, [&](const auto& hand) {
      if (hand[0].is_own) visit(hand[0].source, hand[0].arc);
    });
    crew.sync();
  }
}

// Calls `visit(crew, i, range)` for each `range = open(i)`, i < count. The crew is one worker for a
// short range and the whole team for a long one, so `visit` may use its collectives, though not
// `each_arc`. Ends with a barrier.
template <class Crew, class Open, class Visit>
KERNEL void each_range(Crew& team, int64 count, Open open, Visit visit) {
  Solo solo;
  if constexpr (Crew::size == 1) {
    interruption_point();
    for (int64 i = 0; i < count; ++i) visit(solo, i, open(i));
  } else {
    constexpr int kShort = Crew::size < 32 ? Crew::size : 64;
    int64* const long_ones = team.board();
    for (int64 base = 0; base < count; base += Crew::size) {
      const int64 i = base + team.rank;
      const Range range = i < count ? open(i) : Range{0, 0};
      const bool is_long = range.size() > kShort;
      if (i < count && !is_long) visit(solo, i, range);
      int num_long;
      const int position = team.scan(int(is_long), num_long);
      if (num_long == 0) continue;
      if (is_long) long_ones[position] = i;
      team.sync();
      for (int k = 0; k < num_long; ++k) visit(team, long_ones[k], open(long_ones[k]));
      team.sync();  // The next round overwrites `long_ones`.
    }
    if (count == 0) team.sync();
  }
}

// Gives each i of `range` in turn the next `measure(i, item)` positions from `position` on, calls
// `place(i, item, first position)` for those that take any, and returns the position after them.
// An item is read before any later one is placed, so an array can be compacted onto itself.
// Ends with a barrier.
template <class Item, class Crew, class Measure, class Place>
KERNEL int pack(Crew& crew, Range range, int position, Measure measure, Place place) {
  for (int64 base = range.begin; base < range.end; base += Crew::size) {
    const int64 i = base + crew.rank;
    Item item{};
    const int size = i < range.end ? int(measure(int(i), item)) : 0;
    int total;
    const int offset = crew.scan(size, total);
    if (size) place(int(i), item, position + offset);
    position += total;
  }
  crew.sync();
  return position;
}

// A worker's share of a range, where each needs consecutive items.
template <class Crew>
KERNEL Range stretch(const Crew& crew, Range range) {
  const int64 share = (int64(range.size()) + Crew::size - 1) / Crew::size;
  const int64 begin = smaller<int64>(range.begin + share * crew.rank, range.end);
  return {int(begin), int(smaller<int64>(begin + share, range.end))};
}

// Reads a counter that the team has been adding to, between barriers, and sets it back to zero.
KERNEL int take(Team& team, int& counter) {
  interruption_point();
  team.sync();
  const int value = counter;
  team.sync();
  if (team.rank == 0) counter = 0;
  team.sync();
  return value;
}

// A queue of the items that a breadth-first search has found, which it works through in waves.
struct Waves {
  int& found;  // Shared: how many items the current wave has added.
  Range wave;

  KERNEL Waves(Team& team, int& shared_counter) : found(shared_counter), wave{0, 0} {
    if (team.rank == 0) found = 0;
    team.sync();
  }
  // The position in the queue of an item for the next wave.
  KERNEL int add() { return wave.end + atomic_add(found, 1); }
  // Moves on to the items added since the last call, if there are any. A barrier.
  KERNEL bool next(Team& team) {
    wave = {wave.end, wave.end + take(team, found)};
    return wave.size() > 0;
  }
};

}  // namespace fsa

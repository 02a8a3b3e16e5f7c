// A warp is a part of a team whose workers pass values among themselves with no barrier and no memory: 32 threads
// on a GPU, and on the host the one worker. It is a crew, with `rank`, `size` and `reduce`, but it has no `sync`:
// its workers must not read what the others wrote since the team's last barrier.
#pragma once

#include "team/team.h"

namespace fsa {

#ifdef __CUDACC_RTC__
struct Warp {
  static constexpr int size = 32;
  static constexpr int count = Team::size / size;  // In a team.
  int index, rank;

  KERNEL explicit Warp(const Team& team) : index(unsigned(team.rank) / size), rank(unsigned(team.rank) % size) {}

  // Where `op` is not symmetric, as Max is not for the two zeros, workers may get different ones of equal values.
  template <class T, class Op>
  KERNEL T reduce(T value, Op op) const {
    for (int step = size / 2; step > 0; step /= 2) value = op(value, __shfl_xor_sync(~0u, value, step));
    return value;
  }
  // A bit for each worker of which the condition holds.
  KERNEL unsigned vote(bool condition) const { return __ballot_sync(~0u, condition); }
};

KERNEL int count_bits(unsigned bits) { return __popc(bits); }
#else
struct Warp : Solo {
  static constexpr int count = 1, index = 0;

  KERNEL explicit Warp(const Team&) {}
  KERNEL unsigned vote(bool condition) const { return condition; }
};

KERNEL int count_bits(unsigned bits) { return __builtin_popcount(bits); }
#endif

// Template arguments by which an instantiation asks the launcher for the size of its teams.
struct PlainTeam {};
struct WideTeam {};

// The first i < count at which the rising `key(i)` reaches `low`, and the first at which it reaches `high`; or
// `count`. Each round probes once for each worker, and the two searches wait for memory together.
template <class Key>
KERNEL Range first_reaching(const Warp& warp, int count, int64 low, int64 high, Key key) {
  const auto stride = [](Range open) { return unsigned(open.size()) / (Warp::size + 1) + 1; };
  const auto probe = [&](Range open, int worker) {
    return int(smaller<unsigned>(open.begin + stride(open) * (worker + 1) - 1, open.end));
  };
  const auto narrowed = [&](Range open, bool falls_short) {
    const int below = count_bits(warp.vote(falls_short & (probe(open, warp.rank) < open.end)));
    return Range{int(open.begin + stride(open) * below), probe(open, below)};
  };
  Range first{0, count}, second{0, count};
  while (first.size() | second.size()) {
    const int64 one = key(smaller(probe(first, warp.rank), count - 1));
    const int64 other = key(smaller(probe(second, warp.rank), count - 1));
    first = narrowed(first, one < low), second = narrowed(second, other < high);
  }
  return {first.begin, second.begin};
}

// For each `range = open(i)`, i < count, one worker calls `keep(i, reduce(crew, i, range))`. The crew is that worker,
// a warp or the team, by the range's size. Every worker must call this, with the same count. Once in a kernel.
template <class Open, class Reduce, class Keep>
KERNEL void reduce_ranges(Team& team, int64 count, Open open, Reduce reduce, Keep keep) {
  Solo solo;
  if constexpr (Team::size == 1) {
    interruption_point();
    for (int64 i = 0; i < count; ++i) keep(i, reduce(solo, i, open(i)));
  } else {
    constexpr int kShort = 32, kLong = 4 * Team::size;
    using Result = decltype(reduce(solo, count, Range()));
    struct Job {
      Range range;
      int owner;
    };
    struct Jobs {
      int for_warps, for_team;
      Job list[Team::size];  // The warps' from the front, and the team's from the back.
      Result results[Team::size];  // [owner]
    };
    SHARED(Jobs, jobs);
    const Warp warp(team);
    for (int64 base = 0; base < count; base += Team::size) {
      const auto run = [&](auto& crew, Job job) {
        const Result result = reduce(crew, base + job.owner, job.range);
        if (crew.rank == 0) jobs.results[job.owner] = result;
      };
      const bool has_one = base + team.rank < count;
      const Job own{has_one ? open(base + team.rank) : Range{0, 0}, team.rank};
      if (team.rank == 0) jobs.for_warps = jobs.for_team = 0;
      team.sync();
      if (own.range.size() > kLong) jobs.list[Team::size - 1 - atomic_add(jobs.for_team, 1)] = own;
      else if (own.range.size() > kShort) jobs.list[atomic_add(jobs.for_warps, 1)] = own;
      team.sync();
      const int for_warps = jobs.for_warps, for_team = jobs.for_team;
      if (has_one && own.range.size() <= kShort) run(solo, own);
      // The last warps go first, as they are the likeliest to have had no range of their own.
      for (int k = Warp::count - 1 - warp.index; k < for_warps; k += Warp::count) run(warp, jobs.list[k]);
      for (int k = 1; k <= for_team; ++k) run(team, jobs.list[Team::size - k]);
      team.sync();  // The results are in, and the next round may overwrite the list.
      if (has_one) keep(base + team.rank, jobs.results[team.rank]);
    }
  }
}

// Calls `visit(crew, i, range)` for each `range = open(i)`, i < count. The crew is one worker, a warp or the team, by
// the range's size, and `visit` may use its `reduce`. Unless a range needs the team, the one barrier is at the end.
template <class Open, class Visit>
KERNEL void each_row(Team& team, int count, Open open, Visit visit) {
  Solo solo;
  if constexpr (Team::size == 1) {
    interruption_point();
    for (int i = 0; i < count; ++i) visit(solo, i, open(i));
  } else {
    constexpr int kShort = 64, kLong = 4 * Team::size;
    const Warp warp(team);
    int waiting = count;  // This worker's first range that needs the team.
    for (unsigned base = warp.index * Warp::size; base < unsigned(count); base += Team::size) {
      const unsigned i = base + warp.rank;
      const Range range = i < unsigned(count) ? open(int(i)) : Range{0, 0};
      if (range.size() > kLong) waiting = smaller(waiting, int(i));
      else if (range.size() <= kShort && i < unsigned(count)) visit(solo, int(i), range);
      for (unsigned left = warp.vote(range.size() > kShort && range.size() <= kLong); left; left &= left - 1) {
        const int owner = int(base) + count_bits(~left & (left - 1));
        visit(warp, owner, open(owner));
      }
    }
    for (int i; (i = team.reduce(waiting, Min())) < count;) {
      visit(team, i, open(i));
      if (i != waiting) continue;
      do waiting = int(smaller<unsigned>(unsigned(waiting) + Team::size, count));
      while (waiting < count && open(waiting).size() <= kLong);
    }
  }
}

// Calls `use(i, fetch(i))` for the crew's share of a range. On a GPU a worker fetches several items before it uses any,
// which the compiler may not do where `use` stores, so they wait for memory together. The last may be fetched again.
template <int kAhead = 8, class Crew, class Fetch, class Use>
KERNEL void each_fetched(Crew& crew, Range range, Fetch fetch, Use use) {
  if constexpr (Team::size == 1) {
    for (int64 i = range.begin; i < range.end; ++i) use(int(i), fetch(int(i)));
  } else {
    const unsigned end = range.end;
    for (unsigned base = unsigned(range.begin) + crew.rank; base < end; base += kAhead * Crew::size) {
      decltype(fetch(0)) fetched[kAhead];
      for (int k = 0; k < kAhead; ++k) fetched[k] = fetch(int(smaller<unsigned>(base + k * Crew::size, end - 1)));
      for (int k = 0; k < kAhead; ++k)
        if (base + k * Crew::size < end) use(int(base + k * Crew::size), fetched[k]);
    }
  }
}

// A team's view of a stretch of an array that it reads unevenly. On a GPU it is a copy in shared memory, fetched
// in order and all at once. At most one in a kernel.
template <class T>
struct Staged {
  static constexpr int kRoom = Team::size == 1 ? kMaxInt : 2048;
  Span<const T> items;
  int first;

  // The stretch must fit the room. A barrier.
  KERNEL Staged(Team& team, Span<const T> all, Range stretch) : items(all), first(0) {
#ifdef __CUDACC_RTC__
    __shared__ T copy[kRoom];
    each_fetched(team, stretch, [&](int i) { return all[i]; }, [&](int i, T x) { copy[i - stretch.begin] = x; });
    items = {copy, stretch.size()}, first = stretch.begin;
    team.sync();
#endif
  }
  KERNEL T operator[](int64 i) const { return items[int(i) - first]; }
};

}  // namespace fsa

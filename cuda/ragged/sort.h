#pragma once

#include "ragged/tile.h"

namespace fsa {

// Merges each pair of sorted runs of `width` in a row, stably, but writes only the positions in `own`.
template <class KeyOf, class Move>
KERNEL void merge_runs(Range row, int64 width, Range own, KeyOf key, Move move) {
  for (int64 position = own.begin; position < own.end;) {
    const int64 done = (position - row.begin) % (2 * width), begin = position - done;
    const int64 middle = smaller<int64>(begin + width, row.end), end = smaller<int64>(middle + width, row.end);
    int64 left = first_where(larger(begin, position - (end - middle)), smaller(position, middle),
                             [&](int64 i) { return key(middle + done - (i - begin) - 1) < key(i); });
    int64 right = middle + done - (left - begin);
    const int64 limit = smaller<int64>(own.end, end);
    for (; position < limit && left < middle && right < end; ++position) {
      const int64 from_right = key(right) < key(left);  // Arithmetic, as a branch here cannot be predicted.
      move(position, left + ((right - left) & -from_right));
      right += from_right;
      left += 1 - from_right;
    }
    for (int64 rest = left < middle ? left : right; position < limit; ++position) move(position, rest++);
  }
}

template <class T>
KERNEL typename Traits<T>::Bits sort_key(T value, bool descending) {
  return descending ? ~ordered_bits(value) : ordered_bits(value);
}

// The keys of one row, and where in the row each came from.
template <class Key>
struct SortSide {
  Span<Key> keys;
  Span<int> places;

  KERNEL void set(int64 to, const SortSide& from, int64 i) const {
    keys[to] = from.keys[i];
    places[to] = from.places[i];
  }
};

// Sorts what is in `from`, stably, with `to` as scratch. Each leaves the result in `from`.
template <class Key>
struct Sorter {
  SortSide<Key> from, to;
  int size;

  static constexpr int kRun = 16;

  KERNEL void turn() {
    const SortSide<Key> filled = to;
    to = from;
    from = filled;
  }

  // Orders short runs by counting, and then merges them, each worker a stretch of the output.
  template <class Crew>
  KERNEL void by_merging(Crew& crew) {
    EACH_IN(crew, i, 0, size) {
      const int64 begin = i - i % kRun, end = smaller<int64>(begin + kRun, size);
      int64 position = begin;
      for (int64 other = begin; other < end; ++other)
        position += (from.keys[other] < from.keys[i]) | ((from.keys[other] == from.keys[i]) & (other < i));
      to.set(position, from, i);
    }
    const Range own = stretch(crew, Range{0, size});
    for (int64 width = kRun;; width *= 2) {
      crew.sync();  // What follows reads what the other workers wrote.
      turn();
      if (width >= size) return;
      merge_runs(
          Range{0, size}, width, own, [&](int64 i) { return from.keys[i]; },
          [&](int64 position, int64 i) { to.set(position, from, i); });
    }
  }

  // A byte at a time from the lowest, for one worker. On the host it is several times as fast for long rows.
  KERNEL void by_digits() {
    int counts[sizeof(Key)][256] = {};
    for (int i = 0; i < size; ++i) {
      const Key key = from.keys[i];
      for (unsigned digit = 0; digit < sizeof(Key); ++digit) ++counts[digit][key >> 8 * digit & 255];
    }
    for (unsigned digit = 0; digit < sizeof(Key); ++digit) {
      int* const next = counts[digit];
      if (next[from.keys[0] >> 8 * digit & 255] == size) continue;
      for (int value = 0, total = 0; value < 256; ++value) {
        total += next[value];
        next[value] = total - next[value];
      }
      const SortSide<Key> source = from, target = to;
      for (int i = 0, count = size; i < count; ++i) target.set(next[source.keys[i] >> 8 * digit & 255]++, source, i);
      turn();
    }
  }
};

// Sorts each row in place, stably. A row falls to the team in whose tile it ends.
template <class T, class Bits>
struct SortRows {
  Span<const int> splits;
  Span<T> values;
  int descending;
  Span<int> order;  // [element] -> its position before the sort; or empty
  Span<Bits> keys;  // [2][element] scratch
  Span<int> places;  // [2][element] scratch

  using Key = typename Traits<T>::Bits;

  KERNEL void operator()(Team& team) const {
    const Range rows = Tile(team, splits).rows;
    each_range(
        team, rows.size(), [&](int64 i) { return Range{splits[rows.begin + i], splits[rows.begin + i + 1]}; },
        // The host takes rows one by one, and keeps to the same scratch pages: fresh ones are slow.
        [&](auto& crew, int64, Range row) { sort(crew, row, Team::size == 1 ? splits[rows.begin] : row.begin); });
  }

  KERNEL Key key(int64 i) const { return sort_key(values[i], descending); }

  KERNEL SortSide<Key> side(int64 begin, int size) const {
    return {{reinterpret_cast<Key*>(keys.slice(begin, begin + size).data), size}, places.slice(begin, begin + size)};
  }

  template <class Crew>
  KERNEL void sort(Crew& crew, Range row, int64 scratch) const {
    int disordered = 0;
    for (int64 i = row.begin + 1ll + crew.rank; i < row.end && !disordered; i += Crew::size)
      disordered = key(i) < key(i - 1);
    if (!crew.reduce(disordered, BitOr())) {
      EACH_IN(crew, i, row.begin, order.size() ? row.end : 0) order[i] = int(i);
      return;
    }
    Sorter<Key> sorter{side(scratch, row.size()), side(scratch + values.size(), row.size()), row.size()};
    EACH_IN(crew, i, 0, row.size()) {
      sorter.from.keys[i] = key(row.begin + i);
      sorter.from.places[i] = int(i);
    }
    crew.sync();
    if (Team::size == 1 && row.size() > int(12 * sizeof(Key))) sorter.by_digits();
    else sorter.by_merging(crew);
    // Keys do not tell -0 from 0, so the values themselves are moved, by way of the scratch memory.
    EACH_IN(crew, i, 0, row.size()) sorter.to.keys[i] = bit_cast<Key>(values[row.begin + sorter.from.places[i]]);
    crew.sync();
    EACH_IN(crew, i, 0, row.size()) values[row.begin + i] = bit_cast<T>(sorter.to.keys[i]);
    EACH_IN(crew, i, 0, order.size() ? row.size() : 0) order[row.begin + i] = row.begin + sorter.from.places[i];
  }
};
REGISTER(SortRows<int, int>);
REGISTER(SortRows<int64, int64>);
REGISTER(SortRows<float, int>);
REGISTER(SortRows<double, int64>);

// One pass of merging for rows too long for one team, whose runs SortRows has sorted as rows.
template <class T>
struct MergeRuns {
  Span<const int> splits;
  int64 width;
  int descending;
  Span<const T> values;
  Span<const int> order;  // Or empty.
  Span<T> new_values;
  Span<int> new_order;

  KERNEL void operator()(Team& team) const {
    Tile(team, splits).each_part(team, [&](auto& crew, int row, Range part) {
      merge_runs(
          Range{splits[row], splits[row + 1]}, width, stretch(crew, part),
          [&](int64 i) { return sort_key(values[i], descending); },
          [&](int64 position, int64 i) {
            new_values[position] = values[i];
            if (order.size()) new_order[position] = order[i];
          });
    });
  }
};
REGISTER(MergeRuns<int>);
REGISTER(MergeRuns<int64>);
REGISTER(MergeRuns<float>);
REGISTER(MergeRuns<double>);

}  // namespace fsa

#pragma once

#include "ragged/tile.h"

namespace fsa {

// Sorts the keys of each row in place, stably, and records where each came from.
// Short runs are ordered by counting, and then merged; a row falls to the team where it ends.
template <class Key>
struct SortRows {
  Span<const int> splits;
  Span<Key> keys;
  Span<int> order;  // [element] -> its position before the sort
  Span<Key> spare_keys;
  Span<int> spare_order;

  static constexpr int kRun = 16;

  struct Side {
    Span<Key> keys;
    Span<int> order;
  };

  KERNEL void operator()(Team& team) const {
    const Range rows = Tile(team, splits).rows;
    each_range(
        team, rows.size(), [&](int64 i) { return Range{splits[rows.begin + i], splits[rows.begin + i + 1]}; },
        [&](auto& crew, int64, Range row) { sort(crew, row); });
  }

  template <class Crew>
  KERNEL void sort(Crew& crew, Range row) const {
    int disordered = 0;
    EACH_IN(crew, i, row.begin, row.end) {
      order[i] = int(i);
      disordered |= i > row.begin && keys[i] < keys[i - 1];
    }
    if (!crew.reduce(disordered, BitOr())) return;

    Side from{spare_keys, spare_order}, to{keys, order};
    EACH_IN(crew, i, row.begin, row.end) {
      const int64 begin = i - (i - row.begin) % kRun, end = smaller<int64>(begin + kRun, row.end);
      int64 position = begin;
      for (int64 other = begin; other < i; ++other) position += keys[other] <= keys[i];
      for (int64 other = i + 1; other < end; ++other) position += keys[other] < keys[i];
      from.keys[position] = keys[i];
      from.order[position] = int(i);
    }
    crew.sync();
    const int64 share = (int64(row.size()) + Crew::size - 1) / Crew::size;
    const int64 begin = smaller<int64>(row.begin + share * crew.rank, row.end);
    const int64 end = smaller<int64>(begin + share, row.end);
    for (int64 width = kRun; width < row.size(); width *= 2) {
      for (int64 position = begin; position < end;) position = merge(from, to, row, width, position, end);
      crew.sync();  // The next pass reads what the other workers merged.
      const Side filled = to;
      to = from;
      from = filled;
    }
    if (from.keys.data == keys.data) return;
    EACH_IN(crew, i, row.begin, row.end) {
      keys[i] = from.keys[i];
      order[i] = from.order[i];
    }
  }

  // Writes the merge of two runs from `position` up to their end or `limit`, and returns where it stopped.
  KERNEL int64 merge(Side from, Side to, Range row, int64 width, int64 position, int64 limit) const {
    const int64 begin = position - (position - row.begin) % (2 * width);
    const int64 middle = smaller<int64>(begin + width, row.end), end = smaller<int64>(middle + width, row.end);
    const int64 done = position - begin;
    int64 left = first_where(larger(begin, position - (end - middle)), smaller(position, middle), [&](int64 i) {
      return from.keys[middle + done - (i - begin) - 1] < from.keys[i];
    });
    int64 right = middle + done - (left - begin);
    for (limit = smaller(limit, end); position < limit; ++position) {
      const bool from_right = left == middle || (right < end && from.keys[right] < from.keys[left]);
      const int64 taken = from_right ? right : left;
      to.keys[position] = from.keys[taken];
      to.order[position] = from.order[taken];
      right += from_right;
      left += !from_right;
    }
    return position;
  }
};
REGISTER(SortRows<int>);
REGISTER(SortRows<int64>);

}  // namespace fsa

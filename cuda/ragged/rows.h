// Choosing whole rows, and moving their elements.
#pragma once

#include "ragged/tile.h"

namespace fsa {

// Finds where the chosen rows begin, and the row splits that they would have on their own; -1 is an
// empty row. Each team sums its share from zero, and a second pass adds in the totals before it.
struct SelectRows {
  Span<const int> splits;
  Span<const int> indexes;  // Empty for every row in turn.
  int max_size;  // Longer rows are cut short.
  Span<int> starts;  // [index]
  Span<int> new_splits;  // [index + 1]
  Span<int64> totals;  // [team] or -1 if one of its indexes is out of range
  int offsetting;  // Whether this is the second pass.

  KERNEL void operator()(Team& team) const {
    if (offsetting) {
      int64 offset = 0;
      EACH(other, team.index) offset += totals[other];
      offset = team.reduce(offset, Plus());
      EACH_ITEM(i, starts.size()) new_splits[i + 1] += int(offset);
      return;
    }
    const int64 end = share_begin(team, team.index + 1, starts.size());
    int64 total = 0;
    int bad = 0;
    for (int64 base = share_begin(team, team.index, starts.size()); base < end; base += Team::size) {
      const int64 i = base + team.rank;
      const int row = i >= end ? -1 : indexes.size() ? indexes[i] : int(i);
      const bool exists = uint64(int64(row)) < uint64(splits.size() - 1);
      bad |= !exists && row != -1;
      const int start = exists ? splits[row] : 0;
      const int64 size = exists ? smaller(splits[row + 1] - start, max_size) : 0;
      int64 added;
      const int64 before = total + team.scan(size, added);
      total += added;
      if (i >= end) continue;
      starts[i] = start;
      new_splits[i + 1] = int(before + size);
    }
    bad = team.reduce(bad, BitOr());
    if (team.rank != 0) return;
    totals[team.index] = bad ? -1 : total;
    if (team.index == 0) new_splits[0] = 0;
  }
};
REGISTER(SelectRows);

// Copies rows with the sizes of `splits`. On each side, a row begins at its entry of the starts, or
// of `splits` if there are none. Values move as integers of their size.
template <class Bits>
struct CopyRows {
  Span<const int> splits;
  int64 width;
  Span<const Bits> source;  // [element][width]
  Span<const int> source_starts;
  Span<Bits> out;  // [element][width]
  Span<const int> out_starts;
  Span<int> out_ends;  // [row] written, unless empty

  KERNEL void operator()(Team& team) const {
    const Tile tile(team, splits);
    tile.each_part(team, [&](auto& crew, int row, Range part) {
      const int64 done = part.begin - splits[row], count = part.size() * width;
      const int64 from = ((source_starts.size() ? source_starts[row] : splits[row]) + done) * width;
      const int64 to = ((out_starts.size() ? out_starts[row] : splits[row]) + done) * width;
      const Span<const Bits> read = source.slice(from, from + count);
      const Span<Bits> written = out.slice(to, to + count);
      if (count == 1 && crew.rank == 0) written[0] = read[0];  // Spares the set-up of a vectorized loop.
      else EACH_IN(crew, i, 0, count) written[i] = read[i];
      if (crew.rank == 0 && out_ends.size() && row < tile.rows.end)
        out_ends[row] = int(out_starts[row] + done + part.size());
    });
  }
};
REGISTER(CopyRows<uint8>);
REGISTER(CopyRows<int16>);
REGISTER(CopyRows<int>);
REGISTER(CopyRows<int64>);

}  // namespace fsa

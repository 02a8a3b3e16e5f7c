#pragma once

#include "team/team.h"

namespace fsa {

// out[i] = source[indexes[i]], or the filler where the index is -1. Values move as integers of
// their size. An index out of range is skipped, and its team reports it.
template <class Bits>
struct Gather {
  Span<const Bits> source;  // [row][width]
  Span<const int> indexes;
  int64 num_rows;
  int64 width;
  int64 filler;
  Span<Bits> out;  // [index][width]
  Span<int> failed;  // [team], or empty if nobody asks

  KERNEL void operator()(Team& team) const {
    int bad = 0;
    const auto fetch = [&](int index, int64 stride, int64 column) {
      if (uint64(int64(index)) < uint64(num_rows)) return source[index * stride + column];
      bad |= index != -1;
      return Bits(filler);
    };
    if (width == 1) {
      EACH_ITEM(i, out.size()) out[i] = fetch(indexes[i], 1, 0);
    } else if (Team::size == 1) {  // The host copies whole rows, which it can vectorize.
      EACH_ITEM(i, indexes.size()) {
        const int index = indexes[i];
        const Span<Bits> row = out.row(i, width);
        for (int64 column = 0; column < row.size(); ++column) row[column] = fetch(index, row.size(), column);
      }
    } else {
      EACH_ITEM(i, out.size()) out[i] = fetch(indexes[i / width], width, i % width);
    }
    bad = team.reduce(bad, BitOr());
    if (team.rank == 0 && failed.size()) failed[team.index] = bad;
  }
};
REGISTER(Gather<uint8>);
REGISTER(Gather<int16>);
REGISTER(Gather<int>);
REGISTER(Gather<int64>);

}  // namespace fsa

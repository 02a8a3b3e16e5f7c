#pragma once

#include "ragged/tile.h"

namespace fsa {

// Running sums or products within rows, balanced by element. Where there are several tiles, a first
// pass totals the unfinished row of each, and the second carries those totals in.
template <class T, class Op>
struct ScanRows {
  Span<const int> splits;
  Span<const T> values;
  int identity;
  int exclusive;  // Whether an element's own value is left out.
  Span<T> out;
  Span<int64> carries;  // [tile][2] the unfinished row, and the bits of its total; or empty
  int totalling;  // Whether this is the first pass.

  using Wide = typename Traits<T>::Wide;

  KERNEL void operator()(Team& team) const {
    struct Shares { Wide totals[Team::size]; };
    SHARED(Shares, shares);
    const Tile tile(team, splits);
    if (totalling) {
      const Range part = tile.num_parts() > tile.rows.size() ? tile.part(tile.rows.end) : Range{0, 0};
      Wide total = identity;
      EACH_IN(team, i, part.begin, part.end) total = Op()(total, Wide(values[i]));
      total = team.reduce(total, Op());
      if (team.rank != 0) return;
      carries[2 * team.index] = tile.rows.end;
      carries[2 * team.index + 1] = bit_cast<int64>(total);
      return;
    }
    const int first_tile = first_where(0, team.index, [&](int other) { return carries[2 * other] >= tile.rows.begin; });
    Wide carried = identity;
    EACH_IN(team, other, first_tile, team.index) carried = Op()(carried, bit_cast<Wide>(carries[2 * other + 1]));
    carried = team.reduce(carried, Op());
    tile.each_part(team, [&](auto& crew, int row, Range part) {
      scan(crew, part, row == tile.rows.begin ? carried : Wide(identity), shares.totals);
    });
  }

  // Each worker runs through a stretch of its own, starting from the totals of those before it.
  template <class Crew>
  KERNEL void scan(Crew& crew, Range part, Wide running, Wide* totals) const {
    const Range own = stretch(crew, part);
    if constexpr (Crew::size > 1) {
      Wide total = identity;
      for (int i = own.begin; i < own.end; ++i) total = Op()(total, Wide(values[i]));
      totals[crew.rank] = total;
      crew.sync();
      for (int other = 0; other < crew.rank; ++other) running = Op()(running, totals[other]);
      crew.sync();  // The next row overwrites the totals.
    }
    for (int i = own.begin; i < own.end; ++i) {
      const Wide before = running;
      running = Op()(running, Wide(values[i]));
      out[i] = T(exclusive ? before : running);
    }
  }
};
REGISTER(ScanRows<int, Plus>);
REGISTER(ScanRows<int64, Plus>);
REGISTER(ScanRows<float, Plus>);
REGISTER(ScanRows<double, Plus>);
REGISTER(ScanRows<double, Times>);

}  // namespace fsa

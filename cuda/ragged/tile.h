// Shares a ragged array among teams by elements and rows together, so that neither one huge row
// nor a million empty ones falls to a single team.
#pragma once

#include "team/share.h"
#include "team/warp.h"

namespace fsa {

// A team's stretch of the sequence "row 0's elements, end of row 0, row 1's elements, ...".
struct Tile {
  Span<const int> splits;
  Range rows;      // The rows that end here. Row `rows.end`, if there is one, may begin here.
  Range elements;
  int64 length;  // Of every tile but the last ones.

  KERNEL Tile(const Team& team, Span<const int> splits) : Tile(team, splits, splits[splits.size() - 1]) {}
  KERNEL Tile(const Team& team, Span<const int> row_splits, int num_elements) : splits(row_splits) {
    const int num_rows = int(splits.size() - 1);
    const int64 work = int64(num_rows) + num_elements;
    const int64 begin = share_begin(team, team.index, work), end = share_begin(team, team.index + 1, work);
    rows = first_reaching(Warp(team), num_rows, begin, end, [&](int row) { return int64(splits[row + 1]) + row; });
    length = share_begin(team, 1, work);
    elements = {int(begin - rows.begin), int(end - rows.end)};
  }

  // The tile in which a row begins.
  KERNEL int home_of(int row) const { return int((int64(splits[row]) + row) / length); }

  KERNEL int num_parts() const { return smaller(rows.end + 1, int(splits.size() - 1)) - rows.begin; }
  KERNEL Range part(int64 row) const {
    return {larger(splits[row], elements.begin), smaller(splits[row + 1], elements.end)};
  }

  // Calls `visit(crew, row, range)` for the part of each row that lies here, the unfinished one too.
  template <class Visit>
  KERNEL void each_part(Team& team, Visit visit) const {
    each_range(
        team, num_parts(), [&](int64 i) { return part(rows.begin + i); },
        [&](auto& crew, int64 i, Range range) { visit(crew, int(rows.begin + i), range); });
  }
};

}  // namespace fsa

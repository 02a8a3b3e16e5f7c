#pragma once

#include "ragged/tile.h"

namespace fsa {

// Fills each row with start, start + step, ... With no `starts`, row r starts at r.
struct Ranges {
  Span<const int> splits;
  Span<const int> starts;  // [row]
  int step;
  Span<int> out;  // [element]

  KERNEL void operator()(Team& team) const {
    Tile(team, splits).each_part(team, [&](auto& crew, int row, Range part) {
      const int start = starts.size() ? starts[row] : row, first = splits[row], stride = step;
      EACH_IN(crew, i, part.begin, part.end) out[i] = start + int(i - first) * stride;
    });
  }
};
REGISTER(Ranges);

}  // namespace fsa

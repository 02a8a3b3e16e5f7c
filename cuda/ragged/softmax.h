#pragma once

#include "ragged/reduce.h"

namespace fsa {

// Finishes a softmax, or its log. -inf has no probability, even in a row with nothing else.
template <class T>
struct Softmax {
  Span<const int> splits;
  Span<const T> values;  // [element][column]
  int64 width;
  Span<const T> tops;  // [row][column]
  Span<const T> log_sums;  // [row][column]
  int logs;
  Span<T> out;

  KERNEL void operator()(Team& team) const {
    Tile(team, splits).each_part(team, [&](auto& crew, int row, Range part) {
      EACH_IN(crew, i, part.begin * width, part.end * width) {
        const int64 at = width == 1 ? row : row * width + i % width;
        const T share = values[i] == -infinity() ? values[i] : values[i] - tops[at] - log_sums[at];
        out[i] = logs ? share : exp_of(share);
      }
    });
  }
};
REGISTER(Softmax<float>);
REGISTER(Softmax<double>);

}  // namespace fsa

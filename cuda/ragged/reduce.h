// Reductions within rows, balanced by element. A row that crosses tiles leaves a partial result in
// each but the last, and a second pass folds those in, in order.
#pragma once

#include "ragged/tile.h"

namespace fsa {

// A reduction says what each element contributes, given its row's pivot, and how results combine.
struct Sum : Plus {
  template <class T>
  static KERNEL T term(T value, int, Span<const T>, int) { return value; }
};
struct Largest : Max {
  template <class T>
  static KERNEL T term(T value, int, Span<const T>, int) { return value; }
};
struct Smallest : Min {
  template <class T>
  static KERNEL T term(T value, int, Span<const T>, int) { return value; }
};
struct SumExp : Plus {
  template <class T>
  static KERNEL T term(T value, int, Span<const T> pivots, int row) {
    if constexpr (sizeof(T) == sizeof(float)) return expf(value - pivots[row]);
    else return exp(value - pivots[row]);
  }
};
struct LastEqual : Max {
  template <class T>
  static KERNEL int term(T value, int position, Span<const T> pivots, int row) {
    return value == pivots[row] || value != value ? position : -1;  // A NaN is its row's extreme.
  }
};

template <class T, class Result, class Reduction>
struct ReduceRows {
  Span<const int> splits;
  Span<const T> values;
  Span<const T> pivots;  // [row], for the reductions that have one
  Span<const Result> identity;  // [1]
  Span<Result> out;  // [row]
  Span<Result> partials;  // [tile]
  Span<int> partial_rows;  // [tile]
  int folding;  // Whether this is the second pass.

  KERNEL void operator()(Team& team) const {
    if (folding) return fold(team);
    const Tile tile(team, splits);
    const Result start = identity[0];
    if (team.rank == 0) partial_rows[team.index] = tile.rows.end;
    tile.each_part(team, [&](auto& crew, int row, Range part) {
      Result result = start;
      EACH_IN(crew, i, part.begin, part.end)
        result = Reduction()(result, Result(Reduction::term(values[i], int(i), pivots, row)));
      result = crew.reduce(result, Reduction());
      if (crew.rank == 0) (row < tile.rows.end ? out[row] : partials[team.index]) = result;
    });
  }

  // The first tile of each unfinished row folds in all of that row's partial results.
  KERNEL void fold(Team& team) const {
    EACH_ITEM(first, partials.size()) {
      const int row = partial_rows[first];
      if (row == out.size() || (first > 0 && partial_rows[first - 1] == row)) continue;
      for (int64 tile = first; tile < partials.size() && partial_rows[tile] == row; ++tile)
        out[row] = Reduction()(out[row], partials[tile]);
    }
  }
};

#define REGISTER_REDUCTIONS(T, Wide)     \
  REGISTER(ReduceRows<T, Wide, Sum>);    \
  REGISTER(ReduceRows<T, T, Largest>);   \
  REGISTER(ReduceRows<T, T, Smallest>);  \
  REGISTER(ReduceRows<T, int, LastEqual>)
REGISTER_REDUCTIONS(int, int64);
REGISTER_REDUCTIONS(int64, int64);
REGISTER_REDUCTIONS(float, double);
REGISTER_REDUCTIONS(double, double);
REGISTER(ReduceRows<float, double, SumExp>);
REGISTER(ReduceRows<double, double, SumExp>);

}  // namespace fsa

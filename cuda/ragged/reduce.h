// Reductions within rows, balanced by element. A row that crosses tiles leaves a partial result in
// each, and a second pass folds those together.
#pragma once

#include "ragged/tile.h"

namespace fsa {

// A reduction has a State of at most 16 bytes. `of` finds it for part of a row, for every worker
// of the crew; `join` takes an earlier part's and a later one's; `result` gives the row's value.

template <class T, class Op, int kIdentity>
struct Accumulate {
  using State = typename Traits<T>::Wide;
  T initial;

  template <class Crew, class Values>
  KERNEL State of(Crew& crew, Values values, Range part) const {
    State total = kIdentity;
    EACH_IN(crew, i, part.begin, part.end) total = join(total, State(values[i]));
    return crew.reduce(total, Op());
  }
  KERNEL State join(State earlier, State later) const { return Op()(earlier, later); }
  KERNEL T result(State total, int, int&) const { return T(join(total, State(initial))); }
};

template <class T> using Sum = Accumulate<T, Plus, 0>;
template <class T> using Prod = Accumulate<T, Times, 1>;

template <class T>
struct Mean : Sum<T> {
  KERNEL T result(double sum, int size, int&) const { return T(size > 1 ? sum / size : sum); }
};

// The last of the extreme values, or of the NaNs. An empty row gives `initial`, at position -1.
template <class T, class Op>
struct Extreme {
  struct State {
    T value;
    int position;
  };
  T initial;

  static KERNEL bool beats(T later, T earlier) { return Op()(later, earlier) == later || later != later; }

  template <class Crew, class Values>
  KERNEL State of(Crew& crew, Values values, Range part) const {
    if (part.size() == 0) return {initial, -1};
    State best{values[part.begin], part.begin};
    EACH_IN(crew, i, part.begin + 1ll, part.end) if (beats(values[i], best.value)) best = {values[i], int(i)};
    if (Crew::size == 1) return best;
    const T value = crew.reduce(best.value, Op());
    return {value, crew.reduce(beats(best.value, value) ? best.position : -1, Max())};
  }
  KERNEL State join(State earlier, State later) const {
    return later.position >= 0 && (earlier.position < 0 || beats(later.value, earlier.value)) ? later : earlier;
  }
  KERNEL T result(State best, int, int& position) const {
    position = best.position;
    return best.value;
  }
};

// The same, with `initial` standing before each row.
template <class T, class Op>
struct BoundedExtreme : Extreme<T, Op> {
  KERNEL T result(typename Extreme<T, Op>::State best, int, int& position) const {
    const bool counts = this->beats(best.value, this->initial);
    position = counts ? best.position : -1;
    return counts ? best.value : this->initial;
  }
};

template <class T> using Largest = Extreme<T, Max>;
template <class T> using Smallest = Extreme<T, Min>;
template <class T> using BoundedLargest = BoundedExtreme<T, Max>;
template <class T> using BoundedSmallest = BoundedExtreme<T, Min>;

KERNEL float exp_of(float x) { return expf(x); }
KERNEL double exp_of(double x) { return exp(x); }

template <class T>
struct LogSumExp {
  struct State {
    T top;
    double sum;  // Of exp(value - top), where `top` is finite.
  };
  T initial;

  template <class Crew, class Values>
  KERNEL State of(Crew& crew, Values values, Range part) const {
    T top = -infinity();
    EACH_IN(crew, i, part.begin, part.end) top = Max()(top, values[i]);
    top = crew.reduce(top, Max());
    if (part.size() == 1 || !(fabs(top) < infinity())) return {top, 1};
    double sum = 0;
    EACH_IN(crew, i, part.begin, part.end) sum += exp_of(values[i] - top);
    return {top, crew.reduce(sum, Plus())};
  }
  KERNEL State join(State a, State b) const {
    const T top = Max()(a.top, b.top);
    if (!(fabs(top) < infinity())) return {top, 1};
    return {top, a.sum * exp(double(a.top) - top) + b.sum * exp(double(b.top) - top)};
  }
  KERNEL T result(State state, int, int&) const {
    if (initial != -infinity()) state = join({initial, 1}, state);
    return state.sum == 1 ? state.top : T(state.top + log(state.sum));
  }
};

// The log-sum of a row once its largest value is taken from each, which keeps the precision that a
// large value would cost.
template <class T>
struct ShiftedLogSum : LogSumExp<T> {
  KERNEL T result(typename LogSumExp<T>::State state, int, int&) const { return T(log(state.sum)); }
};

template <class T>
struct Column {
  Span<const T> values;
  int64 width, column;
  KERNEL T operator[](int64 i) const { return values[i * width + column]; }
};

template <class T, template <class> class Reduction>
struct ReduceRows {
  Span<const int> splits;
  Span<const T> values;  // [element][column]
  int64 width;
  double initial_real;  // The one that suits T counts.
  int64 initial_whole;
  Span<T> out;  // [row][column], or empty
  Span<int> positions;  // [row][column], or empty
  Span<int64> edges;  // [tile][column][Edge], or empty for a single tile
  int folding;  // Whether this is the second pass.

  using State = typename Reduction<T>::State;

  // The rows that a tile shares with its neighbours, or -1, and its part of their results.
  struct Edge {
    int64 ending_row, unfinished_row;
    alignas(16) State ending;
    alignas(16) State unfinished;
  };
  static_assert(sizeof(Edge) == 6 * sizeof(int64), "ragged/ops/reduce.py allocates this much");

  KERNEL Edge& edge(int64 tile, int64 column) const {
    return *reinterpret_cast<Edge*>(edges.row(tile * width + column, 6).data);
  }

  KERNEL void operator()(Team& team) const {
    Reduction<T> reduction;
    reduction.initial = Traits<T>::kReal ? T(initial_real) : T(initial_whole);
    if (folding) return fold(team, reduction);
    const Tile tile(team, splits);
    const int first = tile.rows.begin;
    const int ending_row = tile.rows.size() && splits[first] < tile.elements.begin ? first : -1;
    EACH(column, edges.size() ? width : 0) {
      edge(team.index, column).ending_row = ending_row;
      edge(team.index, column).unfinished_row = tile.rows.end;
    }
    if (width == 1) return reduce_flat(team, reduction, tile, ending_row);
    Solo solo;
    EACH(i, tile.num_parts() * width) {
      const int64 row = first + i / width, column = i % width;
      const Range part = tile.part(row);
      const State state = reduction.of(solo, Column<T>{values, width, column}, part);
      if (row == tile.rows.end) edge(team.index, column).unfinished = state;
      else if (row == ending_row) edge(team.index, column).ending = state;
      else write(reduction, row * width + column, state, part.size());
    }
  }

  // The rows that lie wholly in the tile get a loop to themselves: with short rows, it is all of the cost.
  KERNEL void reduce_flat(Team& team, const Reduction<T> reduction, const Tile& tile, int ending_row) const {
    const ReduceRows self = *this;  // A copy, which the compiler knows that no store changes.
    const int64 first = tile.rows.begin + (ending_row >= 0);
    each_range(
        team, tile.rows.end - first, [&](int64 i) { return Range{self.splits[first + i], self.splits[first + i + 1]}; },
        [&](auto& crew, int64 i, Range row) {
          // A constant size lets the compiler drop the loops.
          const State state = row.size() == 1 ? reduction.of(crew, self.values, Range{row.begin, row.begin + 1})
                                              : reduction.of(crew, self.values, row);
          if (crew.rank == 0) self.write(reduction, first + i, state, row.size());
        });
    if (ending_row >= 0) {
      const State state = reduction.of(team, values, tile.part(ending_row));
      if (team.rank == 0) edge(team.index, 0).ending = state;
    }
    if (tile.num_parts() > tile.rows.size()) {
      const State state = reduction.of(team, values, tile.part(tile.rows.end));
      if (team.rank == 0) edge(team.index, 0).unfinished = state;
    }
  }

  KERNEL void write(const Reduction<T>& reduction, int64 at, State state, int size) const {
    int position = -1;
    const T value = reduction.result(state, size, position);
    if (out.size()) out[at] = value;
    if (positions.size()) positions[at] = position;
  }

  KERNEL void fold(Team& team, const Reduction<T>& reduction) const {
    EACH_ITEM(i, edges.size() / 6) {
      const int64 column = i % width, row = edge(i / width, column).ending_row;
      if (row < 0) continue;
      State state = edge(i / width, column).ending;
      for (int64 tile = i / width - 1; tile >= 0 && edge(tile, column).unfinished_row == row; --tile)
        state = reduction.join(edge(tile, column).unfinished, state);
      write(reduction, row * width + column, state, splits[row + 1] - splits[row]);
    }
  }
};

#define REGISTER_REDUCTIONS(T)              \
  REGISTER(ReduceRows<T, Sum>);             \
  REGISTER(ReduceRows<T, Prod>);            \
  REGISTER(ReduceRows<T, Largest>);         \
  REGISTER(ReduceRows<T, Smallest>);        \
  REGISTER(ReduceRows<T, BoundedLargest>);  \
  REGISTER(ReduceRows<T, BoundedSmallest>)
REGISTER_REDUCTIONS(int);
REGISTER_REDUCTIONS(int64);
REGISTER_REDUCTIONS(float);
REGISTER_REDUCTIONS(double);
REGISTER(ReduceRows<float, Mean>);
REGISTER(ReduceRows<double, Mean>);
REGISTER(ReduceRows<float, LogSumExp>);
REGISTER(ReduceRows<double, LogSumExp>);
REGISTER(ReduceRows<float, ShiftedLogSum>);
REGISTER(ReduceRows<double, ShiftedLogSum>);

}  // namespace fsa

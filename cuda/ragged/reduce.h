// Reductions within rows, balanced by element. A row that crosses tiles leaves a partial result in
// each, and a second pass folds those together.
#pragma once

#include "ragged/tile.h"

namespace fsa {

// A reduction has a State of at most 16 bytes. `of` finds it for part of a row, for every worker
// of the crew, and `of_parts` from the states of several parts, the first not empty. `join` takes an
// earlier part's and a later one's; `result` gives the row's value.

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
  template <class Crew, class States>
  KERNEL State of_parts(Crew& crew, States states, Range parts) const { return of(crew, states, parts); }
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
    return best_of(crew, best);
  }
  template <class Crew, class States>
  KERNEL State of_parts(Crew& crew, States states, Range parts) const {
    State best = states[parts.begin];
    EACH_IN(crew, i, parts.begin + 1ll, parts.end) best = join(best, states[i]);
    return best_of(crew, best);
  }
  template <class Crew>
  KERNEL State best_of(Crew& crew, State best) const {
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
    each_fetched<4>(crew, part, [&](int i) { return values[i]; }, [&](int, T value) { top = Max()(top, value); });
    top = crew.reduce(top, Max());
    if (part.size() == 1 || !(fabs(top) < infinity())) return {top, 1};
    double sum = 0;
    each_fetched<4>(crew, part, [&](int i) { return exp_of(values[i] - top); }, [&](int, T share) { sum += share; });
    return {top, crew.reduce(sum, Plus())};
  }
  template <class Crew, class States>
  KERNEL State of_parts(Crew& crew, States states, Range parts) const {
    T top = -infinity();
    EACH_IN(crew, i, parts.begin, parts.end) top = Max()(top, states[i].top);
    top = crew.reduce(top, Max());
    if (!(fabs(top) < infinity())) return {top, 1};
    double sum = 0;
    EACH_IN(crew, i, parts.begin, parts.end) sum += states[i].sum * exp_of(states[i].top - top);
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

  // A tile's part of the rows that it shares with its neighbours.
  struct Edge {
    int ending_row;  // One that began in an earlier tile, or -1.
    int ending_size, first_tile;  // Of that row. With none, 0 and this tile.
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
    const Tile tile(team, splits, width == 1 ? int(values.size()) : splits[splits.size() - 1]);
    const int first = tile.rows.begin;
    const int ending_row = tile.rows.size() && splits[first] < tile.elements.begin ? first : -1;
    const auto keep = [&](int64 row, int64 column, State state) {
      if (row == tile.rows.end) edge(team.index, column).unfinished = state;
      else if (row == ending_row) edge(team.index, column).ending = state;
      else write(reduction, row * width + column, state, tile.part(row).size());
    };
    Solo solo;
    if (width != 1 || tile.elements.size() > Staged<T>::kRoom) {
      EACH(i, tile.num_parts() * width) {
        const int64 row = first + i / width, column = i % width;
        keep(row, column, reduction.of(solo, Column<T>{values, width, column}, tile.part(row)));
      }
    } else if constexpr (Team::size == 1) {
      reduce_whole_rows(reduction, {first + (ending_row >= 0), tile.rows.end});
      if (ending_row >= 0) keep(first, 0, reduction.of(solo, values, tile.part(first)));
      const int last = tile.rows.end;
      if (tile.num_parts() > tile.rows.size()) keep(last, 0, reduction.of(solo, values, tile.part(last)));
    } else {
      // Asked for first, so that the splits and the values wait for memory together.
      const Range early = tile.part(smaller<int64>(int64(first) + team.rank, splits.size() - 2));
      const Staged<T> staged(team, values, tile.elements);
      reduce_ranges(
          team, tile.num_parts(), [&](int64 i) { return i == team.rank ? early : tile.part(first + i); },
          [&](auto& crew, int64, Range part) { return reduction.of(crew, staged, part); },
          [&](int64 i, State state) { keep(first + i, 0, state); });
    }
    // The last workers take these, since the first are still writing rows.
    for (int64 column = Team::size - 1 - team.rank; column < (edges.size() ? width : 0); column += Team::size) {
      Edge& own = edge(team.index, column);
      own.ending_row = ending_row;
      own.ending_size = ending_row < 0 ? 0 : splits[first + 1] - splits[first];
      own.first_tile = ending_row < 0 ? team.index : tile.home_of(first);
    }
  }

  // On the host, the rows that lie wholly in the tile get a loop to themselves: with short rows, it is all of the cost.
  KERNEL void reduce_whole_rows(const Reduction<T> reduction, Range rows) const {
    const ReduceRows self = *this;  // A copy, which the compiler knows that no store changes.
    Solo solo;
    for (int64 i = rows.begin; i < rows.end; ++i) {
      const Range row{self.splits[i], self.splits[i + 1]};
      // A constant size lets the compiler drop the loops.
      const State state = row.size() == 1 ? reduction.of(solo, self.values, Range{row.begin, row.begin + 1})
                                          : reduction.of(solo, self.values, row);
      self.write(reduction, i, state, row.size());
    }
  }

  KERNEL void write(const Reduction<T>& reduction, int64 at, State state, int size) const {
    int position = -1;
    const T value = reduction.result(state, size, position);
    if (out.size()) out[at] = value;
    if (positions.size()) positions[at] = position;
  }

  // The states of the row that ends in the tile `last`, by tile.
  struct Parts {
    const ReduceRows& kernel;
    int64 column, last;
    KERNEL State operator[](int64 tile) const {
      const Edge& edge = kernel.edge(tile, column);
      return *(tile == last ? &edge.ending : &edge.unfinished);
    }
  };

  // Each edge at which a row ends gathers that row's parts from the tiles up to it.
  KERNEL void fold(Team& team, const Reduction<T>& reduction) const {
    const int64 count = edges.size() / 6, first = share_begin(team, team.index, count);
    const auto tile_of = [&](int64 i) { return int(width == 1 ? first + i : (first + i) / width); };
    const auto column_of = [&](int64 i) { return first + i - tile_of(i) * width; };
    const auto edge_at = [&](int64 i) -> const Edge& { return *reinterpret_cast<Edge*>(edges.row(first + i, 6).data); };
    reduce_ranges(
        team, share_begin(team, team.index + 1, count) - first,
        [&](int64 i) { return Range{edge_at(i).first_tile, tile_of(i) + (edge_at(i).ending_row >= 0)}; },
        [&](auto& crew, int64 i, Range tiles) {
          return tiles.size() ? reduction.of_parts(crew, Parts{*this, column_of(i), tiles.end - 1}, tiles) : State{};
        },
        [&](int64 i, State state) {
          const Edge& last = edge_at(i);
          if (last.ending_row >= 0) write(reduction, last.ending_row * width + column_of(i), state, last.ending_size);
        });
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

// Sparse matrices in jagged diagonals. Rows are ranked by their number of entries, longest first, and
// diagonal k holds entry k of every row that has one. Neighbouring rows then have equal work and
// neighbouring entries, with no padding: loads coalesce on a GPU, and loops vectorise on the host.
#pragma once

#include "losses/chance.h"
#include "team/share.h"

namespace fsa {

// The first `count` items of `all`, which keeps the rest.
template <class T>
KERNEL Span<T> cut_off(Span<T>& all, int64 count) {
  const Span<T> first = all.slice(0, count);
  all = all.slice(count, all.size());
  return first;
}

// Where a matrix has its entries.
struct Jagged {
  Span<int> rows, lengths;  // [rank]
  Span<int> diagonals;  // [entries + 1] the position at which each begins
  Span<int> sources;  // [position] its column
  Span<int> entries;  // [position] -> entry; or empty

  static KERNEL int64 room(int64 num_rows, int64 num_entries, bool with_entries) {
    return 2 * num_rows + (2 + with_entries) * num_entries + 1;
  }
  static KERNEL Jagged within(Span<int> all, int64 first, int num_rows, int num_entries, bool with_entries) {
    cut_off(all, first);
    return {cut_off(all, num_rows), cut_off(all, num_rows), cut_off(all, num_entries + 1ll), cut_off(all, num_entries),
            cut_off(all, with_entries ? num_entries : 0)};
  }

  // In O(rows + entries), with scratch for the rows and twice the entries, and one more. The order within a row
  // depends on the workers. Begins and ends with a barrier.
  template <class SourceOf>
  KERNEL void lay_out(Team& team, Span<int> scratch, Span<int> row_of, SourceOf source_of) const {
    const Span<int> of_row = cut_off(scratch, rows.size()), diagonal_of = cut_off(scratch, sources.size());
    const Span<int> ranked = cut_off(scratch, diagonals.size());  // [length] rows so far
    EACH(row, of_row.size()) of_row[row] = 0;
    EACH(k, diagonals.size()) diagonals[k] = ranked[k] = 0;
    team.sync();
    EACH(i, diagonal_of.size()) {
      diagonal_of[i] = atomic_add(of_row[row_of[i]], 1);
      atomic_add(diagonals[diagonal_of[i]], 1);
    }
    team.sync();  // `of_row` holds lengths, and diagonals[k] how many rows are longer than k.
    int longest = 0;
    EACH(row, of_row.size()) {
      const int length = of_row[row], rank = diagonals[length] + atomic_add(ranked[length], 1);
      rows[rank] = int(row), lengths[rank] = length, of_row[row] = rank;
      longest = larger(longest, length);
    }
    longest = team.reduce(longest, Max());
    const auto size = [&](int k, int&) { return larger(diagonals[k], 1); };  // The one past the last is empty.
    pack<int>(team, {0, longest + 1}, 0, size, [&](int k, int, int position) { diagonals[k] = position; });
    EACH(i, diagonal_of.size()) {
      const int position = diagonals[diagonal_of[i]] + of_row[row_of[i]];
      sources[position] = source_of(int(i));
      if (entries.size()) entries[position] = int(i);
    }
    team.sync();
  }
};

// Stands for the weights of a matrix whose entries are all 1.
struct Ones {};

template <class Number>
KERNEL Number weighted(const Number& number, Ones, int) { return number; }
template <class Number, class Weight>
KERNEL Number weighted(const Number& number, Span<Weight> weights, int position) { return number * weights[position]; }

// `Weights` is a Span with one for each position, or Ones.
template <class Weights>
class Matrix {
 public:
  KERNEL Matrix(const Jagged& places, Weights weights) : at_(places), weights_(weights) {
    while (hubs_ < num_rows() && at_.lengths[hubs_] / kHubRatio > hubs_) ++hubs_;
  }

  // Calls `finish(row, sum of weight * in[source])` for each row, with the sum normalized. Ends with a barrier.
  template <class Number, class Finish>
  KERNEL void multiply(Team& team, Span<Number> in, Finish finish) const {
    Solo solo;
    for (int rank = 0; rank < hubs_; ++rank) sum_row(team, rank, in, finish);
    if constexpr (Team::size == 1 && Number::kSlots == 1) {
      for (int rank = hubs_; rank < num_rows(); rank += kBlock) sum_block(rank, in, finish);
    } else {
      EACH_IN(team, rank, hubs_, num_rows()) sum_row(solo, int(rank), in, finish);
    }
    team.sync();
  }

 private:
  // A row is a hub, for the whole team to share, if it is this many times longer than its rank.
  static constexpr int kHubRatio = 32;
  static constexpr int kBlock = 256;

  KERNEL int num_rows() const { return int(at_.rows.size()); }

  template <class Crew, class Number, class Finish>
  KERNEL void sum_row(Crew& crew, int rank, Span<Number> in, Finish finish) const {
    const auto term = [&](int k) {
      const int position = at_.diagonals[k] + rank;
      return weighted(in[at_.sources[position]], weights_, position);
    };
    const int length = at_.lengths[rank];
    Number sum = crew.rank < length ? term(crew.rank) : Number::zero();
    UNROLLED
    for (int k = crew.rank + Crew::size; k < length; k += Crew::size) sum = sum + term(k);
    if constexpr (Crew::size > 1) sum = sum.summed(crew);
    if (crew.rank == 0) finish(at_.rows[rank], sum.normalized());
  }

  // The host's route for one utterance: the same sums, with neighbouring rows as the vector.
  template <class Number, class Finish>
  KERNEL void sum_block(int first, Span<Number> in, Finish finish) const {
    const int count = smaller(kBlock, num_rows() - first);
    typename Number::template Fields<kBlock> sums;
    Number staged[kBlock];
    for (int i = 0; i < count; ++i) sums.set(i, Number::zero());
    for (int k = 0; k < at_.lengths[first]; ++k) {
      const int begin = at_.diagonals[k] + first, size = smaller(count, at_.diagonals[k + 1] - begin);
      UNROLLED
      for (int i = 0; i < size; ++i) staged[i] = in[at_.sources[begin + i]];  // Faster than a vector gather.
      for (int i = 0; i < size; ++i) sums.set(i, sums.get(i) + weighted(staged[i].copied(), weights_, begin + i));
    }
    for (int i = 0; i < count; ++i) staged[i].assign(sums.get(i).normalized());
    for (int i = 0; i < count; ++i) finish(at_.rows[first + i], staged[i]);
  }

  Jagged at_;
  Weights weights_;
  int hubs_ = 0;
};

}  // namespace fsa

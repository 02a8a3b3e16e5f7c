// Sparse matrices in jagged diagonals. Rows are ranked by their number of entries, longest first, and
// diagonal k holds entry k of every row that has one. Neighbouring rows then have equal work and
// neighbouring entries, with no padding: loads coalesce on a GPU, and loops vectorise on the host.
#pragma once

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

}  // namespace fsa

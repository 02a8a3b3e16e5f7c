// Sparse matrices in jagged diagonals. Rows are ranked by their number of entries, longest first, and
// diagonal k holds entry k of every row that has one. Neighbouring rows then have equal work and
// neighbouring entries, with no padding: loads coalesce on a GPU, and loops vectorise on the host.
#pragma once

#include "losses/chance.h"
#include "team/share.h"

#ifdef __CUDACC_RTC__
#define UNROLLED _Pragma("unroll 4")
#else
#define UNROLLED _Pragma("GCC unroll 4")
#endif

namespace fsa {

// One matrix for each graph. Rows, sources and positions are numbered within their matrix.
struct Jagged {
  Span<const int> row_splits;  // [graph + 1]
  Span<const int> entry_splits;  // [graph + 1]
  Span<int> rows;  // [rank]
  Span<int> lengths;  // [rank]
  Span<int> diagonals;  // [graph][entries + 1] the position at which each begins
  Span<int> sources;  // [position] its column

  template <class T>
  KERNEL Span<T> own_rows(Span<T> all, int graph) const { return all.slice(row_splits[graph], row_splits[graph + 1]); }
  template <class T>
  KERNEL Span<T> own_entries(Span<T> all, int graph, int extra = 0) const {
    return all.slice(entry_splits[graph] + int64(extra) * graph, entry_splits[graph + 1] + int64(extra) * (graph + 1));
  }
};

// Lays out each graph's entries, in O(rows + entries). Their order within a row depends on the workers.
struct LayOutJagged {
  Jagged out;
  Span<const int> row_of;  // [entry]
  Span<const int> source_of;  // [entry]
  Span<int> entries;  // [position] -> entry, numbered across the batch
  Span<int> row_scratch;  // [row] zero on entry
  Span<int> length_scratch;  // As `out.diagonals`; both are zero on entry.
  Span<int> entry_scratch;  // [entry]

  KERNEL void operator()(Team& team) const {
    const int graph = team.index, first = out.entry_splits[graph];
    const Span<int> of_row = out.own_rows(row_scratch, graph), diagonal_of = out.own_entries(entry_scratch, graph);
    const Span<int> diagonals = out.own_entries(out.diagonals, graph, 1);
    const Span<int> ranked = out.own_entries(length_scratch, graph, 1);  // [length] rows so far
    EACH(i, diagonal_of.size()) {
      diagonal_of[i] = atomic_add(of_row[row_of[first + i]], 1);
      atomic_add(diagonals[diagonal_of[i]], 1);
    }
    team.sync();  // `of_row` holds lengths, and diagonals[k] how many rows are longer than k.
    int longest = 0;
    EACH(row, of_row.size()) {
      const int length = of_row[row], rank = diagonals[length] + atomic_add(ranked[length], 1);
      out.own_rows(out.rows, graph)[rank] = int(row);
      out.own_rows(out.lengths, graph)[rank] = length;
      of_row[row] = rank;
      longest = larger(longest, length);
    }
    longest = team.reduce(longest, Max());
    const auto size = [&](int k, int&) { return larger(diagonals[k], 1); };  // The one past the last is empty.
    pack<int>(team, {0, longest + 1}, 0, size, [&](int k, int, int position) { diagonals[k] = position; });
    EACH(i, diagonal_of.size()) {
      const int position = first + diagonals[diagonal_of[i]] + of_row[row_of[first + i]];
      out.sources[position] = source_of[first + i];
      entries[position] = first + int(i);
    }
  }
};
REGISTER(LayOutJagged);

// One graph's matrix of chances.
template <class Real>
class Matrix {
 public:
  // `weights` is [position][2].
  KERNEL Matrix(const Jagged& all, Span<const Real> weights, int graph)
      : rows_(all.own_rows(all.rows, graph)),
        lengths_(all.own_rows(all.lengths, graph)),
        diagonals_(all.own_entries(all.diagonals, graph, 1)),
        sources_(all.own_entries(all.sources, graph)),
        weights_(all.own_entries(view_as<const Chance<Real>>(weights), graph)) {
    while (hubs_ < num_rows() && lengths_[hubs_] / kHubRatio > hubs_) ++hubs_;
  }

  KERNEL int num_rows() const { return int(rows_.size()); }

  // Whether a weight that this worker looks at is NaN or +inf.
  KERNEL int spoiled(Team& team) const {
    int found = 0;
    EACH(i, weights_.size()) found |= weights_[i].spoiled();
    return found;
  }

  // Calls `finish(row, sum of weight * in[source])` for each row, with the sum normalized. Ends with a barrier.
  template <class Value, class Finish>
  KERNEL void multiply(Team& team, Span<Chance<Value>> in, Finish finish) const {
    Solo solo;
    for (int rank = 0; rank < hubs_; ++rank) sum_row(team, rank, in, finish);
    if constexpr (Team::size == 1 && Chance<Value>::kSlots == 1) {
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

  template <class Crew, class Value, class Finish>
  KERNEL void sum_row(Crew& crew, int rank, Span<Chance<Value>> in, Finish finish) const {
    const auto term = [&](int k) { return in[sources_[diagonals_[k] + rank]] * weights_[diagonals_[k] + rank]; };
    const int length = lengths_[rank];
    Chance<Value> sum = crew.rank < length ? term(crew.rank) : Chance<Value>::zero();
    UNROLLED
    for (int k = crew.rank + Crew::size; k < length; k += Crew::size) sum = sum + term(k);
    if constexpr (Crew::size > 1) {
      for (int slot = 0; slot < sum.kSlots; ++slot) {
        const Real top = crew.reduce(sum.get(slot).twos, Max());
        sum.set(slot, {crew.reduce(sum.get(slot).under(top), Plus()), top});
      }
    }
    if (crew.rank == 0) finish(rows_[rank], sum.normalized());
  }

  // The host's route for one utterance: the same sums, with neighbouring rows as the vector.
  template <class Finish>
  KERNEL void sum_block(int first, Span<Chance<Real>> in, Finish finish) const {
    const int count = smaller(kBlock, num_rows() - first);
    Real mantissas[kBlock], twos[kBlock];
    Chance<Real> staged[kBlock];
    for (int i = 0; i < count; ++i) mantissas[i] = 1, twos[i] = -infinity();
    for (int k = 0; k < lengths_[first]; ++k) {
      const int begin = diagonals_[k] + first, size = smaller(count, diagonals_[k + 1] - begin);
      UNROLLED
      for (int i = 0; i < size; ++i) staged[i] = in[sources_[begin + i]];  // Faster than a vector gather.
      for (int i = 0; i < size; ++i) {
        const Chance<Real> sum = Chance<Real>{mantissas[i], twos[i]} + staged[i] * weights_[begin + i];
        mantissas[i] = sum.mantissa, twos[i] = sum.twos;
      }
    }
    for (int i = 0; i < count; ++i) staged[i].set(0, Chance<Real>{mantissas[i], twos[i]}.normalized());
    for (int i = 0; i < count; ++i) finish(rows_[first + i], staged[i]);
  }

  Span<int> rows_, lengths_, diagonals_, sources_;
  Span<const Chance<Real>> weights_;
  int hubs_ = 0;
};

}  // namespace fsa

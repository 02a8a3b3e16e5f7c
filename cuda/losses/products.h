// The product of a jagged matrix with a vector of chances.
#pragma once

#include "losses/chance.h"
#include "losses/jagged.h"

namespace fsa {

// Stands for weights or factors that are all 1.
struct Ones {
  KERNEL Ones operator[](int) const { return {}; }
  KERNEL Ones operator()(int) const { return {}; }
};

template <class Number>
KERNEL Number operator*(const Number& number, Ones) { return number; }

// Wide teams have large graphs, on which keeping many loads in flight is worth its registers.
constexpr bool kIsWide = Team::size > 256;

// `use(i, load(i))` for each i below `count`. A wide team's worker asks for several before it waits for any.
template <class Load, class Use>
KERNEL void each_loaded(Team& team, int count, Load load, Use use) {
  constexpr int kAtOnce = 3;
  int first = team.rank;
  for (; kIsWide && count - first > Team::size; first += kAtOnce * Team::size) {
    decltype(load(0)) loaded[kAtOnce];
    WHOLLY_UNROLLED for (int j = 0; j < kAtOnce; ++j) loaded[j] = load(smaller(first + j * Team::size, count - 1));
    WHOLLY_UNROLLED for (int j = 0; j < kAtOnce; ++j)
      if (first + j * Team::size < count) use(first + j * Team::size, loaded[j]);
  }
  for (; first < count; first += Team::size) use(first, load(first));
}

// Shared memory for the vector of a product. The host has none to speak of.
struct alignas(16) Stage {
  int words[Team::size > 1 ? 10240 : 1];
};

// `Weights` is a Span with one for each position, or Ones.
template <class Weights>
class Matrix {
 public:
  KERNEL Matrix(const Jagged& places, Weights weights, Stage& stage) : at_(places), weights_(weights), stage_(stage) {
    while (hubs_ < num_rows() && at_.lengths[hubs_] / kHubRatio > hubs_ && at_.lengths[hubs_] >= Team::size) ++hubs_;
  }

  // Calls `store(row, sum * factor(row))` with each row's normalized sum of weight * in[source]. Ends with a barrier.
  template <class Number, class Factor, class Store>
  KERNEL void multiply(Team& team, Span<Number> in, Factor factor, Store store) const {
    const auto finish = [&](int row, const Number& sum) { store(row, sum * factor(row)); };
    if constexpr (Team::size > 1) in = staged(team, in);
    for (int rank = 0; rank < hubs_; ++rank) sum_row(team, rank, in, finish);
    if constexpr (Team::size > 1) {
      if (at_.sources.size()) sum_own_rows(team, in, factor, store);
      else EACH(row, num_rows()) finish(int(row), Number::zero());
    } else if constexpr (Number::kSlots == 1) {
      for (int rank = hubs_; rank < num_rows(); rank += kBlock) sum_block(rank, in, finish);
    } else {
      for (int rank = hubs_; rank < num_rows(); ++rank) sum_row(team, rank, in, finish);
    }
    team.sync();
  }

 private:
  // A row is a hub, for the whole team to share, if it is this many times longer than its rank.
  static constexpr int kHubRatio = 32;
  static constexpr int kBlock = 256;

  KERNEL int num_rows() const { return int(at_.rows.size()); }

  template <class Number>
  KERNEL Number term(Span<Number> in, int position) const { return in[at_.sources[position]] * weights_[position]; }

  template <class Number, class Finish>
  KERNEL void sum_row(Team& team, int rank, Span<Number> in, Finish finish) const {
    const int length = at_.lengths[rank];
    Number sum = team.rank < length ? term(in, at_.diagonals[team.rank] + rank) : Number::zero();
    UNROLLED
    for (int k = team.rank + Team::size; k < length; k += Team::size) sum = sum + term(in, at_.diagonals[k] + rank);
    if constexpr (Team::size > 1) sum = sum.summed(team);
    if (team.rank == 0) finish(at_.rows[rank], sum.normalized());
  }

  // The host's route for one utterance: the same sums, with neighbouring rows as the vector.
  template <class Number, class Finish>
  KERNEL void sum_block(int first, Span<Number> in, Finish finish) const {
    const int count = smaller(kBlock, num_rows() - first);
    typename Number::template Fields<kBlock> sums;
    Number found[kBlock];
    for (int i = 0; i < count; ++i) sums.set(i, Number::zero());
    for (int k = 0; k < at_.lengths[first]; ++k) {
      const int begin = at_.diagonals[k] + first, size = smaller(count, at_.diagonals[k + 1] - begin);
      UNROLLED
      for (int i = 0; i < size; ++i) found[i] = in[at_.sources[begin + i]];  // Faster than a vector gather.
      for (int i = 0; i < size; ++i) sums.set(i, sums.get(i) + found[i].copied() * weights_[begin + i]);
    }
    for (int i = 0; i < count; ++i) found[i].assign(sums.get(i).normalized());
    for (int i = 0; i < count; ++i) finish(at_.rows[first + i], found[i]);
  }

  // The rest is a GPU's route, where time goes to waiting for memory, so each worker keeps many loads in flight.

  // `in`, copied to shared memory if it fits there and is read often enough.
  template <class Number>
  KERNEL Span<Number> staged(Team& team, Span<Number> in) const {
    if (in.size() * sizeof(Number) > sizeof(Stage) || at_.sources.size() < 4 * in.size()) return in;
    const Span<Number> copy{reinterpret_cast<Number*>(stage_.words), in.size()};
    each_loaded(team, int(in.size()), [&](int i) { return in[i]; }, [&](int i, const Number& x) { copy[i] = x; });
    team.sync();
    return copy;
  }

  // A worker takes its long rows one at a time, and its short ones several at a time.
  template <class Number, class Factor, class Store>
  KERNEL void sum_own_rows(Team& team, Span<Number> in, Factor factor, Store store) const {
    constexpr int kFew = sizeof(Number) > 8 ? 1 : 4, kTerms = kIsWide ? 2 * kFew : kFew, kRows = kIsWide ? 3 : 1;
    const auto length_of = [&](int rank) { return rank < num_rows() ? at_.lengths[rank] : 0; };
    int rank = hubs_ + team.rank, length = length_of(rank);
    for (; rank < num_rows() && (kRows == 1 || length > kFew || num_rows() - rank <= Team::size); rank += Team::size) {
      const int row = at_.rows[rank], next_length = length_of(rank + Team::size);
      Number sum = Number::zero();
      int k = 0;
      for (; kIsWide && length - k >= kTerms; k += kTerms) sum = with_terms<kTerms, false>(sum, in, rank, k, length);
      const auto own_factor = factor(row);
      for (; k < length; k += kFew) sum = with_terms<kFew, true>(sum, in, rank, k, length);
      store(row, sum.normalized() * own_factor);
      length = next_length;
    }
    for (; kRows > 1 && rank < num_rows(); rank += kRows * Team::size) {
      Number sums[kRows];
      int rows[kRows];
      WHOLLY_UNROLLED for (int i = 0; i < kRows; ++i) {
        const int own = smaller(rank + i * Team::size, num_rows() - 1);
        rows[i] = at_.rows[own];
        sums[i] = with_terms<kFew, true>(Number::zero(), in, own, 0, at_.lengths[own]).normalized() * factor(rows[i]);
      }
      WHOLLY_UNROLLED for (int i = 0; i < kRows; ++i)
        if (rank + i * Team::size < num_rows()) store(rows[i], sums[i]);
    }
  }

  // Adds a row's entries from k on, which with `kMayEnd` may be fewer than kCount. It has no branch, since
  // that would hold back the loads after it.
  template <int kCount, bool kMayEnd, class Number>
  KERNEL Number with_terms(const Number& sum, Span<Number> in, int rank, int k, int length) const {
    const int last = larger(length - 1, 0), last_position = int(at_.sources.size()) - 1;
    Number terms[kCount];
    WHOLLY_UNROLLED for (int j = 0; j < kCount; ++j) {
      const int position = at_.diagonals[kMayEnd ? smaller(k + j, last) : k + j] + rank;
      terms[j] = term(in, kMayEnd ? smaller(position, last_position) : position);
      if constexpr (kMayEnd) terms[j].twos += k + j < length ? 0 : -infinity();
    }
    return sum.plus(terms);
  }

  Jagged at_;
  Weights weights_;
  Stage& stage_;
  int hubs_ = 0;
};

}  // namespace fsa

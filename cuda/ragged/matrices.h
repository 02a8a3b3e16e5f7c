// Matrices of different shapes, stored end to end, each by rows.
#pragma once

#include "ragged/tile.h"
#include "team/simd.h"

namespace fsa {

// Transposes each matrix. Entries move as integers of their size.
template <class Bits>
struct TransposeMatrices {
  Span<const int> splits;   // [matrix + 1], in entries
  Span<const int> heights;  // [matrix], of the source
  Span<const Bits> source;
  Span<Bits> out;

  KERNEL void operator()(Team& team) const {
    Tile(team, splits).each_part(team, [&](auto& crew, int matrix, Range part) {
      if (part.size() <= 0) return;
      const int start = splits[matrix], height = heights[matrix], width = (splits[matrix + 1] - start) / height;
      if constexpr (Team::size == 1) {  // The host walks down columns, and so divides only once.
        int column = (part.begin - start) / height, row = (part.begin - start) % height;
        for (int i = part.begin; i < part.end; ++column, row = 0) {
          const int count = smaller(height - row, part.end - i), first = start + row * width + column;
          for (int step = 0; step < count; ++step) out[i + step] = source[first + step * width];
          i += count;
        }
      } else {
        EACH_IN(crew, i, part.begin, part.end) {
          const int entry = int(i - start);
          out[i] = source[start + entry % height * width + entry / height];
        }
      }
    });
  }
};
REGISTER(TransposeMatrices<uint8>);
REGISTER(TransposeMatrices<int16>);
REGISTER(TransposeMatrices<int>);
REGISTER(TransposeMatrices<int64>);

template <class T> struct Summed { using Type = T; };
template <> struct Summed<int64> { using Type = uint64; };  // Overflow wraps round, as in torch.

// Products of [height][depth] and [depth][width] matrices, each by one team. The right factor passes through a panel
// of kColumns columns, from which a worker sums a block of results in registers. Terms are added in order of depth.
//
// Products of `large` multiply-adds or more are left for the caller, who must write them afterwards.
template <class T>
struct MatrixProducts {
  Span<const int> heights;  // [product]
  Span<const int> depths;
  Span<const int> widths;
  Span<const int> left_starts;  // [product + 1], in entries
  Span<const int> right_starts;
  Span<const int> out_starts;
  Span<const T> left;
  Span<const T> right;
  int left_transposed;  // Whether the factor is stored by columns.
  int right_transposed;
  int64 large;
  Span<T> out;

  using Sum = typename Summed<T>::Type;
  static constexpr int kColumns = 64 / sizeof(T), kDepth = 128, kRows = 4;
  struct Panel {
    alignas(64) Sum at[kDepth][kColumns];
  };
  // The part of one product that a panel holds.
  struct Slab {
    int64 product;
    Range terms, columns;
    int64 limit;  // Where this team's results end
  };

  KERNEL void operator()(Team& team) const {
    SHARED(Panel, panel);
    const int64 end = share_begin(team, team.index + 1, heights.size());
    for (int64 i = share_begin(team, team.index, heights.size()); i < end; ++i) {
      const int64 area = int64(heights[i]) * widths[i];
      if (area == 0 || area * depths[i] >= large) continue;
      for (int column = (widths[i] - 1) / kColumns * kColumns; column >= 0; column -= kColumns) {
        const Range columns = {column, column + smaller(kColumns, widths[i] - column)};
        for (int64 term = 0; term == 0 || term < depths[i]; term += kDepth) {
          const Slab slab = {i, {int(term), int(smaller(term + kDepth, int64(depths[i])))}, columns, out_starts[end]};
          if constexpr (Team::size > 1) add<1>(team, panel, slab);
          else if (columns.size() > kColumns / 2) add<kColumns>(team, panel, slab);
          else add<kColumns / 2>(team, panel, slab);
        }
      }
    }
  }

  // A worker takes kLanes columns at once.
  template <int kLanes>
  KERNEL void add(Team& team, Panel& panel, const Slab& slab) const {
    const int strips = kLanes > 1 ? 1 : slab.columns.size();
    EACH(i, slab.terms.size() * strips) fill<kLanes>(panel, slab, int(i / strips), int(i % strips));
    team.sync();  // Every worker reads the whole panel.
    EACH(i, (int64(heights[slab.product]) + kRows - 1) / kRows * strips) {
      add_block<kLanes>(panel, slab, int(i / strips) * kRows, int(i % strips));
    }
    team.sync();  // The next slab overwrites the panel.
  }

  template <int kLanes>
  KERNEL void fill(Panel& panel, const Slab& slab, int term, int lane) const {
    const int64 i = slab.product, down = right_transposed ? 1 : widths[i], across = right_transposed ? depths[i] : 1;
    const int64 first = right_starts[i] + (slab.terms.begin + term) * down + (slab.columns.begin + lane) * across;
    Sum* const to = &panel.at[term][lane];
    if (across == 1 && first + kLanes <= right.size()) {  // Spare lanes are summed, but never kept.
      SIMD_LOOP for (int j = 0; j < kLanes; ++j) to[j] = right[first + j];
    } else {
      const int last = slab.columns.size() - lane - 1;
      for (int j = 0; j < kLanes; ++j) to[j] = right[first + smaller(j, last) * across];
    }
  }

  template <int kLanes>
  KERNEL void add_block(const Panel& panel, const Slab& slab, int row, int lane) const {
    const int height = heights[slab.product], rows = smaller(int(kRows), height - row);
    const int64 down = left_transposed ? 1 : depths[slab.product], across = left_transposed ? height : 1;
    int64 firsts[kRows];  // Rows past the last repeat it.
    WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
      firsts[r] = left_starts[slab.product] + (row + smaller(r, rows - 1)) * down + slab.terms.begin * across;
    }
    Sum sums[kRows][kLanes] = {};
    for (int term = 0; term < slab.terms.size(); ++term) {
      WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Sum factor = left[firsts[r] + term * across];
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) sums[r][j] += factor * panel.at[term][lane + j];
      }
    }
    const int count = smaller(kLanes, slab.columns.size() - lane);
    WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
      if (r >= rows) break;
      const int64 first = out_starts[slab.product] + int64(row + r) * widths[slab.product] + slab.columns.begin + lane;
      if (slab.terms.begin > 0) {
        for (int j = 0; j < count; ++j) out[first + j] = T(Sum(out[first + j]) + sums[r][j]);
      } else if (first + kLanes <= slab.limit) {
        // Spare lanes land on results that are written later: rows go downwards, and the last panel goes first.
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) out[first + j] = T(sums[r][j]);
      } else {
        for (int j = 0; j < count; ++j) out[first + j] = T(sums[r][j]);
      }
    }
  }
};
REGISTER_SIMD(MatrixProducts<float>);
REGISTER_SIMD(MatrixProducts<double>);
REGISTER(MatrixProducts<int64>);

}  // namespace fsa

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

// A [height][depth] matrix times a [depth][width] one, and where the three begin.
struct MatrixProduct {
  int height;
  int depth;
  int width;
  int left;
  int right;
  int out;
};

template <class T> struct Summed { using Type = T; };
template <> struct Summed<int64> { using Type = uint64; };  // Overflow wraps round, as in torch.

// Small products, each by one team. The right factor passes through a panel of kColumns columns, from
// which a worker sums a block of kRows x kLanes results in registers. Terms are added in order of depth.
template <class T>
struct MatrixProducts {
  Span<const MatrixProduct> products;
  Span<const T> left;
  Span<const T> right;
  int left_transposed;  // Whether the factor is stored by columns.
  int right_transposed;
  Span<T> out;

  using Sum = typename Summed<T>::Type;
  static constexpr int kColumns = 64 / sizeof(T), kDepth = 128, kRows = 4;
  static constexpr int kLanes = Team::size == 1 ? kColumns : 1, kStrips = kColumns / kLanes;
  struct Panel {
    alignas(64) Sum at[kDepth][kColumns];
  };

  KERNEL void operator()(Team& team) const {
    SHARED(Panel, panel);
    const int64 end = share_begin(team, team.index + 1, products.size());
    for (int64 i = share_begin(team, team.index, products.size()); i < end; ++i) {
      const MatrixProduct p = products[i];
      for (int column = 0; column < p.width; column += kColumns) {
        const Range columns = {column, smaller(column + kColumns, p.width)};
        for (int term = 0; term == 0 || term < p.depth; term += kDepth) {
          const Range terms = {term, smaller(term + kDepth, p.depth)};
          fill(team, panel, p, terms, columns);
          team.sync();  // Every worker reads the whole panel.
          EACH(block, (p.height + kRows - 1) / kRows * kStrips) {
            add_block(panel, p, terms, columns, int(block / kStrips) * kRows, int(block % kStrips) * kLanes);
          }
          team.sync();  // The next round overwrites the panel.
        }
      }
    }
  }

  KERNEL void fill(Team& team, Panel& panel, const MatrixProduct& p, Range terms, Range columns) const {
    const int down = right_transposed ? 1 : p.width, across = right_transposed ? p.depth : 1;
    EACH(i, terms.size() * kStrips) {
      const int term = int(i / kStrips), lane = int(i % kStrips) * kLanes;
      const int64 first = p.right + int64(terms.begin + term) * down + int64(columns.begin + lane) * across;
      Sum* const to = &panel.at[term][lane];
      if (kLanes > 1 && across == 1 && first + kLanes <= right.size()) {  // Spare lanes are summed, but never stored.
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) to[j] = right[first + j];
      } else {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) to[j] = 0;
        for (int j = 0; j < smaller(kLanes, columns.size() - lane); ++j) to[j] = right[first + j * across];
      }
    }
  }

  KERNEL void add_block(const Panel& panel, const MatrixProduct& p, Range terms, Range columns, int row, int lane) const {
    const int down = left_transposed ? 1 : p.depth, across = left_transposed ? p.height : 1;
    int64 firsts[kRows];  // Rows past the last repeat it.
    for (int r = 0; r < kRows; ++r) firsts[r] = p.left + int64(smaller(row + r, p.height - 1)) * down;
    Sum sums[kRows][kLanes] = {};
    for (int term = 0; term < terms.size(); ++term) {
      const int64 offset = int64(terms.begin + term) * across;
      WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Sum factor = left[firsts[r] + offset];
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) sums[r][j] += factor * panel.at[term][lane + j];
      }
    }
    const int count = smaller(kLanes, columns.size() - lane);
    WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
      if (row + r >= p.height) break;
      const int64 first = p.out + int64(row + r) * p.width + columns.begin + lane;
      SIMD_LOOP for (int j = 0; j < kLanes; ++j) {
        if (j < count) out[first + j] = T(terms.begin ? Sum(out[first + j]) + sums[r][j] : sums[r][j]);
      }
    }
  }
};
REGISTER_SIMD(MatrixProducts<float>);
REGISTER_SIMD(MatrixProducts<double>);
REGISTER(MatrixProducts<int64>);

}  // namespace fsa

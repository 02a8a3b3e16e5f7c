// Attention within rows that have few keys, read in place with no padding. O(queries x keys x features).
#pragma once

#include "ragged/matrices.h"

namespace fsa {

enum AttentionLimit { kMostKeys = 96, kMostFeatures = 128, kFeatureMultiple = 8 };

// A matrix within a larger array.
template <class T>
struct Strided {
  T* data;
  int64 down, across;

  KERNEL T& at(int row, int column) const { return data[row * down + column * across]; }
  KERNEL Strided<const T> read() const { return {data, down, across}; }
  KERNEL Strided<const T> transposed() const { return {data, across, down}; }
};

// One team takes a head of a row, kChunk queries at a time. With `grad_out` it finds the weights again and gives the
// gradients, adding to those of keys and values; without, it gives `out`. Rows with over kMostKeys keys are skipped.
template <class T>
struct ShortAttention {
  Span<const int> query_splits;
  Span<const int> key_splits;
  Span<const T> query;  // [element][head][feature], as are all that follow
  Span<const T> key;
  Span<const T> value;
  Span<const T> grad_out;
  Span<T> out;  // The result, or the gradient of the queries
  Span<T> grad_key;
  Span<T> grad_value;
  int heads;
  int features;
  int is_causal;
  double scale;

  static constexpr int kChunk = 64 / sizeof(T), kRows = 4;
  // Queries are the fastest index, so that a softmax needs no sum across a vector register.
  struct Scratch {
    alignas(64) T turned[kMostFeatures][kChunk];
    alignas(64) T weights[kMostKeys][kChunk];
    alignas(64) T grads[kMostKeys][kChunk];
  };
  struct Chunk {
    int64 first_query, first_key;  // In entries
    int step, queries, keys;
  };

  KERNEL void operator()(Team& team) const {
    SHARED(Scratch, scratch);
    const int64 count = (query_splits.size() - 1) * heads, end = share_begin(team, team.index + 1, count);
    for (int64 i = share_begin(team, team.index, count); i < end; ++i) {
      const int row = int(i / heads), head = int(i % heads);
      const int queries = query_splits[row + 1] - query_splits[row], keys = key_splits[row + 1] - key_splits[row];
      for (int step = 0, size; step < queries && keys <= kMostKeys; step += size) {
        size = smaller(int(kChunk), queries - step);
        const Chunk chunk = {(int64(query_splits[row] + step) * heads + head) * features,
                             (int64(key_splits[row]) * heads + head) * features, step, size,
                             is_causal ? smaller(keys, step + size) : keys};
        if (size > kChunk / 2) attend<kChunk>(team, scratch, chunk);
        else attend<kChunk / 2>(team, scratch, chunk);
      }
    }
  }

  template <class U>
  KERNEL Strided<U> rows_of(Span<U> array, int64 first) const {
    return {array.data + first, int64(heads) * features, 1};
  }

  template <int kWidth>
  KERNEL void attend(Team& team, Scratch& s, const Chunk& c) const {
    const Strided<T> weights = {s.weights[0], kChunk, 1}, grads = {s.grads[0], kChunk, 1};
    const auto q = rows_of(query, c.first_query), k = rows_of(key, c.first_key), v = rows_of(value, c.first_key);
    dots<kWidth>(team, s, c, k, q, weights);
    softmax<kWidth>(team, s, c);
    if (grad_out.size() == 0) {
      mix<false>(team, c.queries, c.keys, weights.transposed(), v, rows_of(out, c.first_query));
    } else {
      const Strided<const T> given = rows_of(grad_out, c.first_query);
      dots<kWidth>(team, s, c, v, given, grads);
      softmax_backward<kWidth>(team, s, c);
      mix<false>(team, c.queries, c.keys, grads.transposed(), k, rows_of(out, c.first_query));
      mix<true>(team, c.keys, c.queries, grads.read(), q, rows_of(grad_key, c.first_key));
      mix<true>(team, c.keys, c.queries, weights.read(), given, rows_of(grad_value, c.first_key));
    }
    team.sync();  // The next chunk overwrites the scratch, and adds to the same gradients.
  }

  // [key][query] dot products. Columns past the last query repeat it.
  template <int kWidth>
  KERNEL void dots(Team& team, Scratch& s, const Chunk& c, Strided<const T> keys, Strided<const T> queries,
                   Strided<T> to) const {
    EACH(j, kWidth) {
      const T* const from = &queries.at(smaller(int(j), c.queries - 1), 0);
      for (int f = 0; f < features; ++f) s.turned[f][j] = from[f];
    }
    team.sync();  // Every block reads whole columns.
    product<kWidth, false>(team, c.keys, kWidth, features, keys, {s.turned[0], kChunk, 1}, to);
    team.sync();  // The softmax takes them by columns.
  }

  template <int kWidth>
  KERNEL void softmax(Team& team, Scratch& s, const Chunk& c) const {
    constexpr int kLanes = Team::size == 1 ? kWidth : 1;
    EACH(first, kWidth / kLanes) {
      const int last_seen = is_causal ? smaller(c.step, int(kMostKeys)) + int(first) : kMostKeys;
      T tops[kLanes], sums[kLanes] = {};
      for (int j = 0; j < kLanes; ++j) tops[j] = -infinity();
      for (int k = 0; k < c.keys; ++k) {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) {
          const T scaled = s.weights[k][first + j] * T(scale), score = k <= last_seen + j ? scaled : T(-infinity());
          s.weights[k][first + j] = score;
          tops[j] = score > tops[j] ? score : tops[j];
        }
      }
      for (int k = 0; k < c.keys; ++k) {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) {
          sums[j] += s.weights[k][first + j] = simd_exp(s.weights[k][first + j] - tops[j]);
        }
      }
      SIMD_LOOP for (int j = 0; j < kLanes; ++j) sums[j] = 1 / sums[j];
      for (int k = 0; k < c.keys; ++k) {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) s.weights[k][first + j] *= sums[j];
      }
    }
    team.sync();  // Products read the weights by blocks.
  }

  // Turns the gradients of the weights into those of the dot products.
  template <int kWidth>
  KERNEL void softmax_backward(Team& team, Scratch& s, const Chunk& c) const {
    constexpr int kLanes = Team::size == 1 ? kWidth : 1;
    EACH(first, kWidth / kLanes) {
      T means[kLanes] = {};
      for (int k = 0; k < c.keys; ++k) {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) means[j] += s.weights[k][first + j] * s.grads[k][first + j];
      }
      for (int k = 0; k < c.keys; ++k) {
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) {
          s.grads[k][first + j] = T(scale) * s.weights[k][first + j] * (s.grads[k][first + j] - means[j]);
        }
      }
    }
    team.sync();  // Products read them by blocks.
  }

  // Weighted sums of the vectors in `right`.
  template <bool kAdds>
  KERNEL void mix(Team& team, int height, int depth, Strided<const T> left, Strided<const T> right,
                  Strided<T> to) const {
    if (features % kChunk == 0) product<kChunk, kAdds>(team, height, features, depth, left, right, to);
    else product<kChunk / 2, kAdds>(team, height, features, depth, left, right, to);
  }

  // `width` is a multiple of kStrip, and the rows of `right` and `to` are contiguous.
  template <int kStrip, bool kAdds>
  KERNEL void product(Team& team, int height, int width, int depth, Strided<const T> left, Strided<const T> right,
                      Strided<T> to) const {
    constexpr int kLanes = Team::size == 1 ? kStrip : 1;
    const int strips = width / kLanes;
    EACH(block, (height + kRows - 1) / kRows * strips) {
      const int row = int(block) / strips * kRows, column = int(block) % strips * kLanes;
      const T* lines[kRows];  // Rows past the last repeat it.
      WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) lines[r] = left.data + smaller(row + r, height - 1) * left.down;
      T sums[kRows][kLanes] = {};
      for (int term = 0; term < depth; ++term) {
        const T* const strip = right.data + term * right.down + column;
        WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
          const T factor = lines[r][term * left.across];
          SIMD_LOOP for (int j = 0; j < kLanes; ++j) sums[r][j] += factor * strip[j];
        }
      }
      WHOLLY_UNROLLED for (int r = 0; r < kRows; ++r) {
        if (row + r >= height) break;
        T* const strip = to.data + (row + r) * to.down + column;
        SIMD_LOOP for (int j = 0; j < kLanes; ++j) strip[j] = kAdds ? strip[j] + sums[r][j] : sums[r][j];
      }
    }
  }
};
REGISTER_SIMD(ShortAttention<float>);
REGISTER_SIMD(ShortAttention<double>);

}  // namespace fsa

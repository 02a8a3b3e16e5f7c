#pragma once

#include "team/share.h"

namespace fsa {

struct Histogram {
  static constexpr int kBits = 8, kBins = 1 << kBits;
  int counts[kBins];
};

// The `wanted`-th largest of `count` keys, by histograms of one digit after another.
// `histogram` is shared, and 1 <= wanted <= count. A barrier.
template <class KeyOf>
KERNEL uint64 select_largest(Team& team, Histogram& histogram, int count, int wanted, KeyOf key_of) {
  uint64 low = ~0ull, high = 0;  // The answer stays within [low, high].
  EACH(i, count) {
    low = smaller(low, key_of(i));
    high = larger(high, key_of(i));
  }
  low = team.reduce(low, Min());
  high = team.reduce(high, Max());
  for (int within = count; wanted < within && low < high;) {
    int shift = 0;
    while ((high - low) >> shift >= Histogram::kBins) ++shift;
    EACH(bin, Histogram::kBins) histogram.counts[bin] = 0;
    team.sync();
    EACH(i, count) {
      const uint64 offset = key_of(i) - low;
      if (offset <= high - low) atomic_add(histogram.counts[offset >> shift], 1);
    }
    team.sync();
    int bin = Histogram::kBins - 1;
    for (; histogram.counts[bin] < wanted; --bin) wanted -= histogram.counts[bin];
    within = histogram.counts[bin];
    low += uint64(bin) << shift;
    high = low + smaller(high - low, (1ull << shift) - 1);
    team.sync();  // The next round clears the counts.
  }
  uint64 least = ~0ull;
  EACH(i, count) if (key_of(i) >= low) least = smaller(least, key_of(i));
  return team.reduce(least, Min());
}

}  // namespace fsa

#pragma once

#include "team/share.h"

namespace fsa {

struct Histogram {
  static constexpr int kBits = 8, kBins = 1 << kBits;
  int counts[kBins];  // From the highest bin to the lowest.
  int chosen, above_chosen, in_chosen;  // A bin, and how many keys there are.
};

// The `wanted`-th largest of `count` keys, by histograms of one digit after another.
// `histogram` is shared, and 1 <= wanted <= count. A barrier.
template <class KeyOf>
KERNEL uint64 select_largest(Team& team, Histogram& histogram, int count, int wanted, KeyOf key_of) {
  uint64 low = ~0ull, high = 0;  // The answer stays within [low, high].
  EACH(i, count) {
    low = smaller<uint64>(low, key_of(i));
    high = larger<uint64>(high, key_of(i));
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
      if (offset <= high - low) atomic_add(histogram.counts[Histogram::kBins - 1 - (offset >> shift)], 1);
    }
    team.sync();
    const Range own = stretch(team, {0, Histogram::kBins});
    int sum = 0, total;
    if (Team::size > 1)  // A lone worker has none above its own.
      for (int i = own.begin; i < own.end; ++i) sum += histogram.counts[i];
    for (int i = own.begin, above = team.scan(sum, total); i < own.end && above < wanted; ++i) {
      const int here = histogram.counts[i];
      if (above + here >= wanted)
        histogram.chosen = Histogram::kBins - 1 - i, histogram.above_chosen = above, histogram.in_chosen = here;
      above += here;
    }
    team.sync();
    wanted -= histogram.above_chosen;
    within = histogram.in_chosen;
    low += uint64(histogram.chosen) << shift;
    high = low + smaller(high - low, (1ull << shift) - 1);
  }
  uint64 least = ~0ull;
  EACH(i, count) if (key_of(i) >= low) least = smaller<uint64>(least, key_of(i));
  return team.reduce(least, Min());
}

}  // namespace fsa

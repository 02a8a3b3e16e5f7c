// Quick ways for the transducer search to pass over the arcs that it will not keep.
#pragma once

#include "team/team.h"

namespace fsa {

// Few arrivals pass any of the search's tests, so they are tested a block at a time, with vector instructions.
class RnntBlock {
 public:
  static KERNEL int count_for(int items) { return int((int64(items) + kSize - 1) / kSize); }

  RnntBlock() = default;

  // `passes(i)` is called for this block's part of [0, items), and should not branch.
  template <class Passes>
  KERNEL RnntBlock(int block, int items, Passes passes) : begin_(block * kSize) {
    unsigned bits = 0;
    int count = 0;
    const int size = smaller(items - begin_, int(kSize));
    const auto test = [&](int i) {
      const unsigned passed = passes(int64(begin_) + i);
      bits |= passed << i, count += passed;
    };
    if (size == kSize) for (int i = 0; i < kSize; ++i) test(i);
    else for (int i = 0; i < size; ++i) test(i);
    bits_ = bits, num_passed = count;
  }

  int num_passed;

  template <class Visit>
  KERNEL void each_passed(Visit visit) const {
    for (unsigned bits = bits_; bits; bits &= bits - 1) {
      const int lowest = (bit_cast<int>(float(bits & (0u - bits))) >> 23) - 127;  // A power of two's exponent.
      visit(begin_ + lowest);
    }
  }

 private:
  static constexpr int kSize = 32;
  int begin_;
  unsigned bits_;
};

// A Bloom filter of a few labels, in words that vector instructions can shift.
class RnntLabelFilter {
 public:
  KERNEL void add(int label) {
    for (int i = 0; i < kWords; ++i) words_[i] |= 1u << bit_of(label, i);
  }
  KERNEL void share(Team& team) {
    for (unsigned& word : words_) word = team.reduce(int(word), BitOr());
  }
  KERNEL unsigned may_hold(int label) const {
    unsigned held = 1;
    for (int i = 0; i < kWords; ++i) held &= words_[i] >> bit_of(label, i);
    return held;
  }

 private:
  static constexpr int kWords = 4;
  static KERNEL unsigned bit_of(int label, int word) { return unsigned(label) * 0x9e3779b1u >> (27 - 5 * word) & 31; }
  unsigned words_[kWords] = {};
};

}  // namespace fsa

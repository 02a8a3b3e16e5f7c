#pragma once

#include <cstdint>
#include <vector>

#include "huge_pages.h"

namespace fsa::host {

inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ull;
  return hash ^ (hash >> 32);
}

// A hash set of ids whose keys the caller stores: 8 bytes a slot, for tens of millions of states.
class IdTable {
 public:
  // The id for which `matches(id)` holds; where there is none, `fresh` is added and returned.
  template <class Matches>
  int find_or_add(uint64_t hash, int fresh, Matches matches) {
    Slot& slot = slots_[locate(uint32_t(hash), matches)];
    if (slot.id >= 0) return slot.id;
    slot = {uint32_t(hash), fresh};
    if (++size_ * 4 > slots_.size() * 3) grow();
    return fresh;
  }

  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[uint32_t(hash) & (slots_.size() - 1)]); }

 private:
  struct Slot {
    uint32_t hash = 0;
    int id = -1;
  };

  template <class Matches>
  size_t locate(uint32_t hash, Matches matches) const {
    const size_t mask = slots_.size() - 1;
    size_t i = hash & mask;
    while (slots_[i].id >= 0 && !(slots_[i].hash == hash && matches(slots_[i].id))) i = (i + 1) & mask;
    return i;
  }

  void grow() {
    std::vector<Slot> old;
    old.reserve(2 * slots_.size());
    prefer_huge_pages(old.data(), old.capacity() * sizeof(Slot));
    old.resize(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old)
      if (slot.id >= 0) slots_[locate(slot.hash, [](int) { return false; })] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
};

}  // namespace fsa::host

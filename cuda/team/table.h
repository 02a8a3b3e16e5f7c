// A hash table that the workers of a team fill together, by open addressing. Nothing is removed while it is being
// filled. Which slot a key gets depends on the order in which workers arrive, so no result may depend on that.
#pragma once

#include "team/team.h"

namespace fsa {

constexpr int kFreeKey = -1;

// Spreads keys over the high bits, which are the ones that a table uses.
KERNEL unsigned scattered(int key) { return unsigned(key) * 0x9e3779b1u; }
KERNEL uint64 scattered(int64 key) { return uint64(key) * 0x9e3779b97f4a7c15ull; }

// The least table that has `count` slots has 2 to this power.
KERNEL int table_bits(int64 count) {
  int bits = 1;
  while ((1ll << bits) < count) ++bits;
  return bits;
}

// A `Slot` is any struct with a `key`, an int or an int64, which is kFreeKey until it is claimed.
template <class Slot>
struct Table {
  using Key = decltype(Slot::key);
  using Hash = typename Traits<Key>::Bits;
  static constexpr int kHashBits = 8 * sizeof(Hash);

  Span<Slot> slots;  // The first 2^bits are the table.
  int bits;  // From 1 to 31.

  struct Claim {
    int slot;  // -1 if the key is absent and no slot is free.
    bool is_new;  // True for exactly one of the workers that claim a key.
  };

  // A hash that gives each key below 2^bits a slot of its own.
  KERNEL Hash in_order(Key key) const { return Hash(key) << (kHashBits - bits); }

  // The slot that holds `key`, or else a free one, which now does.
  KERNEL Claim claim(Key key, Hash hash) const {
    return probe(hash, [&](Key& held, bool& was_free) {
      const Key old = Team::size == 1 ? held : swap_if_free(held, key);
      // Whether it was free or the key's own is unpredictable, so one branch covers both.
      const Hash unless_free = ~Hash(old), unless_own = Hash(old ^ key);
      if (smaller(unless_free, unless_own) != 0) return false;
      if (Team::size == 1) held = key;
      was_free = old == kFreeKey;
      return true;
    });
  }

  // The same, for keys that stand for something larger: `matches(held)` says whether another stands for the same.
  template <class Matches>
  KERNEL Claim claim(Key key, Hash hash, Matches matches) const {
    return probe(hash, [&](Key& held, bool& was_free) {
      const Key old = swap_if_free(held, key);
      was_free = old == kFreeKey;
      return was_free || matches(old);
    });
  }

  // The slot whose key matches, or -1. A barrier must separate this from the claims.
  template <class Matches>
  KERNEL int find(Hash hash, Matches matches) const {
    const Claim found = probe(hash, [&](Key held, bool& was_free) {
      was_free = held == kFreeKey;
      return was_free || matches(held);
    });
    return found.is_new ? -1 : found.slot;
  }

 private:
  static KERNEL Key swap_if_free(Key& held, Key key) {
    return Key(atomic_compare_swap(reinterpret_cast<Hash&>(held), Hash(Key(kFreeKey)), Hash(key)));
  }

  // Visits each slot at most once, from the hash's own, until `stops_at` accepts one.
  template <class StopsAt>
  KERNEL Claim probe(Hash hash, StopsAt stops_at) const {
    const unsigned home = unsigned(hash >> (kHashBits - bits)), mask = (1u << bits) - 1;
    unsigned slot = home;
    bool was_free = false;
    while (!stops_at(slots[slot].key, was_free)) {
      slot = (slot + 1) & mask;
      if (slot == home) return {-1, false};
    }
    return {int(slot), was_free};
  }
};

}  // namespace fsa

#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace fsa {

// Asks Linux to back a large block with huge pages. Touching fresh memory then faults 512 times less often,
// and random access misses the TLB less. It is only advice, so a refusal does not matter.
inline void prefer_huge_pages([[maybe_unused]] const void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 4096, kWorthwhile = 4 << 20;
  // From the start of its page, since `realloc` cannot remap a block whose pages differ in their advice.
  const uintptr_t begin = reinterpret_cast<uintptr_t>(block), offset = begin % kPage;
  if (bytes >= kWorthwhile) madvise(reinterpret_cast<void*>(begin - offset), bytes + offset, MADV_HUGEPAGE);
#endif
}

}  // namespace fsa

// Huge pages of memory, which are far cheaper to touch for the first time than the same bytes in small pages.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace jaxgs {

constexpr std::size_t kHugePage = std::size_t{1} << 21;

// Asks the system to back this memory with huge pages.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr)
    madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace jaxgs

// Huge pages of memory, which are far cheaper to touch for the first time than the same bytes in small pages.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace jaxgs {

constexpr std::size_t kHugePage = std::size_t{1} << 21;

// Asks the system to back this memory with huge pages. XLA lays many arrays side by side in one block. So all of each
// is marked, and a huge page can span several.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (bytes < kHugePage / 8) return;
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(memory) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(memory) - into_page, into_page + bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace jaxgs

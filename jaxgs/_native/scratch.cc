#include "scratch.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <new>

#include "pages.h"

namespace jaxgs {
namespace {

#if defined(JAXGS_SANITIZE)
constexpr std::size_t kMinReused = SIZE_MAX;  // a sanitizer must see each block's true size and life
#else
constexpr std::size_t kMinReused = std::size_t{1} << 17;  // malloc reuses smaller blocks itself
#endif
constexpr std::size_t kMaxIdle = std::size_t{1} << 28;  // a million Gaussians in full HD need less
constexpr std::size_t kAlignment = 64;

// Blocks that no kernel is using, oldest first.
class Idle {
 public:
  Block take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    std::size_t best = count_;
    for (std::size_t i = 0; i < count_; ++i) {
      const std::size_t size = blocks_[i].bytes;
      if (size >= bytes && size / 2 <= bytes && (best == count_ || size <= blocks_[best].bytes)) best = i;
    }
    if (best == count_) return nullptr;
    const Spare spare = remove(best);
    return {spare.memory, Recycle{spare.bytes}};
  }

  void keep(void* memory, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    while (count_ == blocks_.size() || total_ + bytes > kMaxIdle) std::free(remove(0).memory);
    blocks_[count_++] = {memory, bytes};
    total_ += bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (count_ > 0) std::free(remove(0).memory);
  }

 private:
  struct Spare {
    void* memory;
    std::size_t bytes;
  };

  Spare remove(std::size_t at) {
    const Spare spare = blocks_[at];
    std::copy(blocks_.begin() + at + 1, blocks_.begin() + count_--, blocks_.begin() + at);
    total_ -= spare.bytes;
    return spare;
  }

  std::mutex mutex_;
  std::array<Spare, 64> blocks_{};
  std::size_t count_ = 0, total_ = 0;
};

Idle idle;

}  // namespace

void Recycle::operator()(void* memory) const noexcept {
  if (bytes >= kMinReused && bytes <= kMaxIdle) return idle.keep(memory, bytes);
  std::free(memory);
}

Block allocate(Index count, std::size_t item_size) {
  if (count < 0 || static_cast<std::size_t>(count) > SIZE_MAX / 2 / item_size) throw std::bad_alloc();
  std::size_t bytes = std::max<std::size_t>(count * item_size, 1);
  if (bytes >= kMinReused) {
    if (Block block = idle.take(bytes)) return block;
    bytes += bytes / 8;  // the next view may need a little more
  }
  void* memory = nullptr;
  const std::size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  if (posix_memalign(&memory, alignment, bytes) != 0) {
    idle.clear();
    if (posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  }
  prefer_huge_pages(memory, bytes);
  return {memory, Recycle{bytes}};
}

}  // namespace jaxgs

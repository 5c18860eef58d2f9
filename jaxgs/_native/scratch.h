// Working memory. Large blocks are reused, because touching fresh pages costs more than most kernels.
#pragma once

#include <memory>
#include <type_traits>

#include "call.h"

namespace jaxgs {

struct Recycle {
  std::size_t bytes;
  void operator()(void* memory) const noexcept;
};

using Block = std::unique_ptr<void, Recycle>;

// Aligned for any vector. Throws std::bad_alloc.
Block allocate(Index count, std::size_t item_size);

// An array that starts with any content.
template <typename T>
class Scratch {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Scratch() = default;
  explicit Scratch(Index count) : block_(allocate(count, sizeof(T))) {}

  T* data() const { return static_cast<T*>(block_.get()); }
  T& operator[](Index at) const { return data()[at]; }

 private:
  Block block_;
};

}  // namespace jaxgs

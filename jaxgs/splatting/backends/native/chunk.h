// A few entries of a tile's list at a time, so that culling runs with a Gaussian in each lane.
#pragma once

#include <array>
#include <cstdint>

#include "blend.h"

namespace jaxgs {

// A set of up to 64 parts of a tile.
using Bits = std::uint64_t;
// Such a set for each lane: the low halves, then the high halves.
using Reach = std::array<Words, 2>;

template <typename Visit>
JAXGS_INLINE void each_bit(Bits bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<unsigned>(__builtin_ctzll(bits)));
}

class Chunk {
 public:
  static constexpr int kSize = 32;

  // `row(entry)` points to a splat, and `cull(splats)` gives their `Reach`.
  template <typename Row, typename Cull>
  JAXGS_INLINE void read(Index count, const Row& row, const Cull& cull) {
    for (Index entry = 0; entry < count; ++entry) {
      const float* numbers = row(entry);
      for (int column = 0; column < kSplat; ++column) columns_[column][entry] = numbers[column];
    }
    for (Index first = 0; first < count; first += kLanes) {
      const Splat splats = Splat::from([&](int column) { return load(&columns_[column][first]); });
      const Reach reach = cull(splats);
      store(reach[0], &halves_[0][first]), store(reach[1], &halves_[1][first]);
    }
  }

  JAXGS_INLINE void set_reach(Index entry, Bits blocks) {
    halves_[0][entry] = static_cast<std::uint32_t>(blocks), halves_[1][entry] = blocks >> 32;
  }

  JAXGS_INLINE Bits reach(Index entry) const { return Bits{halves_[1][entry]} << 32 | halves_[0][entry]; }

 private:
  alignas(Floats) float columns_[kSplat][kSize] = {};
  alignas(Floats) std::uint32_t halves_[2][kSize] = {};
};

}  // namespace jaxgs

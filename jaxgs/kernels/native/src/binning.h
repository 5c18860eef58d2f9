// Which Gaussians reach which pixels: a box of tiles for each, then the exact blocks within a tile.
#pragma once

#include <cstdint>
#include <vector>

#include "blend.h"
#include "screen.h"
#include "sorting.h"

namespace jaxgs {

// A Gaussian that may show. Its place among these, near to far, is its rank.
struct Visible {
  std::uint32_t key;
  std::int32_t id;
  std::uint16_t left, top, right, bottom;  // the first and last pixels of its box
};

// Writes the Gaussians that may show to `ranked`, by depth and then by id, and returns their number.
Index rank_by_depth(const Call& call, const Screen& screen, const Rule& rule, Array<const float> splats,
                    const float* depths, Visible* ranked);

// Consecutive ranks whose lists are in memory together. A Gaussian lies in one pass, and no result depends on which.
struct Pass {
  Index begin, end;
};

// The longest pass from `begin` with at most `capacity` (tile, Gaussian) pairs, or else one Gaussian.
Pass pass_from(const Visible* ranked, Index begin, Index count, Index capacity);

struct Pair {
  std::int32_t rank, id;
};

// Each tile's Gaussians in one pass, near to far.
struct Lists {
  Pass pass;
  Bins bins;
  Scratch<Pair> pairs;

  // The ranks that make up a part of `bins`.
  Pass part(Index number) const;
};

// A tile's list leaves out the ranks from its limit on.
Lists list_pass(const Call& call, const Screen& screen, const Visible* ranked, Pass pass, const std::int32_t* limits);

// Reads some of a tile's list, and finds the blocks in which each Gaussian may reach `alpha_min`.
void read_batch(const Rule& rule, const Tile& tile, const float* splats, const Pair* pairs, Index count, Batch& batch);

// Starts loading the rows of entries that come soon. They lie all over memory.
JAXGS_INLINE void prefetch(const float* splats, const std::vector<Column<const float>>& values, const Pair* begin,
                     const Pair* end) {
  for (const Pair* pair = begin; pair < end; ++pair) {
    __builtin_prefetch(splats + Index{pair->id} * kSplat);
    __builtin_prefetch(splats + Index{pair->id} * kSplat + kSplat - 1);
    if (values.empty()) continue;
    __builtin_prefetch(&values.front()[pair->id]);
    __builtin_prefetch(&values.back()[pair->id]);
  }
}

}  // namespace jaxgs

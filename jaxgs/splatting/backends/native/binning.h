// Which Gaussians reach which pixels: a run of tiles in each row, then the exact blocks within a tile.
#pragma once

#include <cstdint>
#include <vector>

#include "_native/sorting.h"
#include "blend.h"
#include "screen.h"

namespace jaxgs {

// A Gaussian that may show. Its place among these, near to far, is its rank.
struct Visible {
  std::uint32_t key;
  std::int32_t id;
  std::uint16_t left, top, right, bottom;  // the first and last pixels of its box
};

// Writes the Gaussians that may show to `ranked`, by depth and then by id, and returns their number.
Index rank_by_depth(const Call& call, const Screen& screen, const Thresholds& thresholds, Array<const float> splats,
                    const float* depths, Visible* ranked);

// The splats and values of the first ranks, a row for each. In the caller's arrays they lie all over memory.
class Table {
 public:
  Table(const Call& call, const Visible* ranked, Index count, Array<const float> splats,
        const std::vector<Column<const float>>& values);

  JAXGS_INLINE const float* row(Index rank) const { return rows_.data() + rank * width_; }
  // What a `Layer` reads: the row without its bounds, unless those are the primitive itself.
  JAXGS_INLINE const float* layer(Index rank) const { return row(rank) + first_column_; }

  // In a list's made-up image, the boxes of the ranks alone say which pixels they reach. Elsewhere this is null.
  const Visible* boxes() const { return boxes_; }

  // Starts loading the rows of entries that come soon.
  JAXGS_INLINE void prefetch(const std::int32_t* begin, const std::int32_t* end) const {
    for (const std::int32_t* rank = begin; rank < end; ++rank) {
      __builtin_prefetch(row(*rank)), __builtin_prefetch(row(*rank) + width_ - 1);
      for (Index at = kLine; at < width_; at += kLine) __builtin_prefetch(row(*rank) + at);
      if (boxes_ != nullptr) __builtin_prefetch(boxes_ + *rank);
    }
  }

 private:
  static constexpr Index kLine = 16;  // floats in a line of the cache

  Index width_, first_column_;
  const Visible* boxes_;
  Scratch<float> rows_;
};

// Consecutive ranks whose lists are in memory together. A Gaussian lies in one pass, and no result depends on which.
struct Pass {
  Index begin, end;
};

// The longest pass from `begin` with at most `capacity` (tile, Gaussian) pairs, or else one Gaussian.
Pass pass_from(const Thresholds& thresholds, const Table& table, const Visible* ranked, Index begin, Index count,
               Index capacity);

// Each tile's Gaussians in one pass, near to far.
struct Lists {
  Pass pass;
  Bins bins;
  Scratch<std::int32_t> ranks;

  // The ranks that make up a part of `bins`.
  Pass part(Index number) const;
};

// A tile's list leaves out the ranks from its limit on.
Lists list_pass(const Call& call, const Screen& screen, const Thresholds& thresholds, const Table& table,
                const Visible* ranked, Pass pass, const std::int32_t* limits);

// Reads some of a tile's list, and finds the blocks in which each Gaussian may reach `alpha_min`.
void read_chunk(const Thresholds& thresholds, const Tile& tile, const Table& table, const std::int32_t* ranks,
                Index count, Chunk& chunk);

}  // namespace jaxgs

// The walks through passes and through a tile's list, which all native compositors of splats share.
#pragma once

#include <algorithm>
#include <vector>

#include "binning.h"
#include "features.h"
#include "project.h"
#include "tile_rays.h"

namespace jaxgs {

// Stands in for `TileRays` where a call can have no planes.
class PixelCentres {
 public:
  PixelCentres(const Tile& tile, const std::vector<Column<const float>>& /*planes*/) : tile_(tile) {}

  JAXGS_INLINE Ray operator[](unsigned block) const { return through_pixel(tile_.x(block), tile_.y(block)); }

 private:
  const Tile& tile_;
};

template <typename Layer>
using RaysFor = std::conditional_t<Layer::kHasDepth, TileRays, PixelCentres>;

// What the blocks of a tile see of one layer. Derivatives find it for all blocks first. In one loop with theirs, the
// chain of dependent instructions would be too long for a processor to overlap with the next block's.
template <typename Layer>
class Seen {
 public:
  using Hit = typename Layer::Hit;

  Floats alphas[kBlocks];

  JAXGS_INLINE void find(const Thresholds& thresholds, float near, const RaysFor<Layer>& rays, const Layer& layer,
                         Bits blocks) {
    const auto hit_at = [&](unsigned block) JAXGS_LAMBDA { return layer.shape.hit(rays[block], layer.depth, near); };
    if constexpr (Layer::kHasDepth) {
      Hit* place = hits_;
      each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA { new (place++) Hit(hit_at(block)); });  // `=` would copy it
      place = hits_;
      each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA { alphas[block] = alpha_of(thresholds, place++->exponent); });
    } else {
      each_bit(blocks,
               [&](unsigned block) JAXGS_LAMBDA { alphas[block] = alpha_of(thresholds, hit_at(block).exponent); });
    }
  }

  // The hit at one of those blocks, which are counted from 0. Plain Gaussians need only their alphas, so theirs is
  // blank.
  JAXGS_INLINE Hit hit(int step) const { return Layer::kHasDepth ? hits_[step] : Hit{}; }

 private:
  Hit hits_[Layer::kHasDepth ? kBlocks : 1];  // with no gaps between them, they stay in the nearest cache
};

inline Index count_tangents(const Call& call) {
  const auto d_columns = call.optional_input<float>("d_columns");
  return d_columns.shape == nullptr ? 0 : d_columns.shape[0];
}

// The call's `columns`, and then each tangent of its `d_columns`.
inline std::vector<Column<const float>> table_columns(const Call& call) {
  auto columns = columns_of<const float>(call.inputs, "columns", 1);
  for (Index tangent = 0; tangent < count_tangents(call); ++tangent) {
    const auto more = tangent_columns_of<const float>(call.inputs, "d_columns", 1, tangent);
    columns.insert(columns.end(), more.begin(), more.end());
  }
  return columns;
}

// What a walk reads. A row of the table is the call's `bounds`, and then its `table_columns`.
struct Walk {
  Thresholds thresholds;
  Screen screen;
  const Visible* ranked;
  Index count;  // of the ranks
  Table table;
  std::vector<Column<const float>> rays;  // the planes

  Walk(const Call& call, const Screen& screen, const Visible* ranked, Index count)
      : thresholds(call),
        screen(screen),
        ranked(ranked),
        count(count),
        table(call, ranked, count, call.input<float>("bounds"), table_columns(call)),
        rays(planes_of<const float>(call.inputs, "rays")) {}

  // Ranks all that may show, into `ranked`.
  Walk(const Call& call, const Screen& screen, Visible* ranked)
      : Walk(call, screen, ranked,
             rank_by_depth(call, screen, Thresholds(call), call.input<float>("bounds"),
                           call.input<float>("depths").data, ranked)) {}

  // Calls draw(lists, limits) for one pass after another, until the ranks run out or `draw` has set each tile's limit
  // to 0. There is at least one pass, which may be empty.
  template <typename Draw>
  void each_pass(const Call& call, const Draw& draw) const {
    std::vector<std::int32_t> limits(screen.tiles(), INT32_MAX);
    Pass pass{0, 0};
    do {
      pass = pass_from(thresholds, table, ranked, pass.end, count, call.integer("capacity"));
      draw(list_pass(call, screen, thresholds, table, ranked, pass, limits.data()), limits);
    } while (pass.end < count && *std::max_element(limits.begin(), limits.end()) > 0);
  }

  // Calls visit(entry, blocks) for each entry of a tile's list that reaches any blocks which are not yet opaque.
  // `transmittance(block)` tells which are. Returns whether any pixel is still open to later passes.
  template <typename Transmittance, typename Visit>
  JAXGS_INLINE bool front_to_back(const Tile& tile, const std::int32_t* ranks, Index length,
                                  const Transmittance& transmittance, const Visit& visit) const {
    Bits open = ~Bits{0};
    const auto close_opaque = [&](Bits blocks) {
      each_bit(blocks,
               [&](unsigned block) { open &= ~(Bits{!any(transmittance(block) >= thresholds.pixel_stop)} << block); });
    };
    close_opaque(open);

    Chunk chunk;
    for (Index begin = 0; begin < length && open != 0; begin += Chunk::kSize) {
      const Index end = std::min<Index>(begin + Chunk::kSize, length);
      read_chunk(thresholds, tile, table, ranks + begin, end - begin, chunk);
      table.prefetch(ranks + end, ranks + std::min<Index>(end + Chunk::kSize, length));
      Bits touched = 0;
      for (Index entry = begin; entry < end; ++entry) {
        const Bits blocks = chunk.reach(entry - begin) & open;
        if (blocks == 0) continue;
        visit(entry, blocks);
        touched |= blocks;
      }
      close_opaque(touched);
    }
    return open != 0;
  }

  // Calls visit(entry, blocks), from the last entry to the first, with the blocks that may have taken it, if any.
  // `taken(block)` is one more than the last rank that each pixel took.
  template <typename Taken, typename Visit>
  JAXGS_INLINE void back_to_front(const Tile& tile, const std::int32_t* ranks, Index length, const Taken& taken,
                                  const Visit& visit) const {
    Chunk chunk;
    Bits begun = 0;
    for (Index end = length; end > 0; end -= Chunk::kSize) {
      const Index begin = std::max<Index>(end - Chunk::kSize, 0);
      read_chunk(thresholds, tile, table, ranks + begin, end - begin, chunk);
      table.prefetch(ranks + std::max<Index>(begin - Chunk::kSize, 0), ranks + begin);
      each_bit(~begun, [&](unsigned block) { begun |= Bits{any(ranks[begin] < taken(block))} << block; });
      for (Index entry = end - 1; entry >= begin; --entry) visit(entry, chunk.reach(entry - begin) & begun);
    }
  }
};

// The call's `features` with their `image`, which is null if there are none.
template <typename T>
Features<T> features_of(const Call& call, T* image) {
  const auto values = call.optional_input<float>("features");
  if (image == nullptr || values.data == nullptr) return {};
  if (values.shape[1] < kLanes) throw std::invalid_argument("the features have too few channels");
  return {values.data, image, values.shape[1]};
}

// Calls run(layer) with a null pointer to the type of `Layer` that suits the call. Besides colours, the usual
// channels are a depth for plain Gaussians, and normals for surfaces.
template <typename Run>
void with_layer(const Call& call, Index channels, const Run& run) {
  if (call.integer("surfaces") == 0) {
    return with_channels<4>(channels, [&](auto count) { run(static_cast<Layer<Splat, false, count>*>(nullptr)); });
  }
  with_primitive(call, [&](auto primitive) {
    with_channels<6>(channels,
                     [&](auto count) { run(static_cast<Layer<decltype(primitive), true, count>*>(nullptr)); });
  });
}

}  // namespace jaxgs

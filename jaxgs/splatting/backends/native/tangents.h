// Forward mode for a tile. Each step of the walk is taken again on dual numbers, for one tangent after another. The
// values in those are the same for all tangents, so the compiler finds them once, with their exponential.
#pragma once

#include "screen.h"

namespace jaxgs {

// Where the pixels of a tile stand: a canvas and the statistics of depth for the values, and then for each tangent.
template <typename Layer>
class Canvases {
 public:
  Canvases(Index tangents, Index channels)
      : canvas((1 + tangents) * kBlocks, channels), depths(Layer::kHasDepth ? (1 + tangents) * kBlocks : 0) {}

  // The tangents' part of a step, which comes before the values' own. `row` has the layer's numbers, and then the
  // tangents of those which are not bounds, one tangent after another.
  JAXGS_INLINE void blend_tangents(const Thresholds& thresholds, float near, const Layer& layer, const float* row,
                                   Index tangents, const Tile& tile, unsigned block) const {
    using Number = Dual<1>;
    using Shape = typename decltype(layer.shape)::template On<Number>;
    const auto dual = [](Floats value, Floats tangent) { return Number{value, {tangent}}; };
    const Floats x = tile.x(block), y = tile.y(block);
    const Pixels before = canvas[block];
    const auto depths_before = Layer::kHasDepth ? depths[block] : DepthStatistics<Ints>{};
    const Index width = Layer::kFirstValue + canvas.channels();
    row += Layer::kFirstColumn;
    Floats columns[Layer::kColumns];
    for (int column = 0; column < Layer::kColumns; ++column) columns[column] = all(row[column]);

    for (Index tangent = 1; tangent <= tangents; ++tangent) {
      const float* d_row = row + tangent * width;
      Pixels& d_pixels = canvas[tangent * kBlocks + block];
      const Shape shape = Shape::from([&](int column) { return dual(columns[column], all(d_row[column])); });
      const Number depth = Layer::kHasDepth ? dual(layer.depth, all(d_row[Layer::kColumns])) : Number{};
      const auto hit = shape.hit(x - shape.x, y - shape.y, depth, near);
      Number transmittance = dual(before.transmittance, d_pixels.transmittance);
      const Number weight = attenuate(thresholds, hit.exponent, transmittance);
      if constexpr (Layer::kHasDepth) {
        DepthStatistics<Ints>& d = depths[tangent * kBlocks + block];
        DepthStatistics<Ints, Number> both{dual(depths_before.mean, d.mean), dual(depths_before.spread, d.spread),
                                           dual(depths_before.median, d.median), Ints{}};
        both.add(dual(before.alpha, d_pixels.alpha), before.transmittance, weight, hit.depth, Ints{});
        d = {both.mean.by[0], both.spread.by[0], both.median.by[0], Ints{}};
      }
      d_pixels.transmittance = transmittance.by[0];
      d_pixels.alpha += weight.by[0];
      for (std::size_t c = 0; c < layer.values.size(); ++c) {
        const Number value = dual(layer.values[c], all(d_row[Layer::kFirstValue + c]));
        d_pixels.channel(c) = fma(weight, value, dual(Floats{}, d_pixels.channel(c))).by[0];
      }
    }
  }

  const Canvas<Layer::kChannels> canvas;
  const Scratch<DepthStatistics<Ints>> depths;
};

}  // namespace jaxgs

// Forward mode for a tile. Each step of the walk is also taken on dual numbers, for one tangent after another. They all
// share the walk, and the alphas with their exponentials.
#pragma once

#include "splatting/dual_alpha.h"
#include "walk.h"

namespace jaxgs {

// Where the pixels of a tile stand: a canvas and the statistics of depth for the values, and then for each tangent.
template <typename Layer>
class Canvases {
 public:
  Canvases(Index tangents, Index channels)
      : canvas((1 + tangents) * kBlocks, channels), depths(Layer::kHasDepth ? (1 + tangents) * kBlocks : 0) {}

  // One tangent's part of a layer's steps, which comes before the values' own. Tangents count from 1. `row` has the
  // layer's numbers, and then their tangents, one tangent after another. `d_rays` is null if the rays do not move.
  JAXGS_INLINE void blend_tangent(const Thresholds& thresholds, float near, const RaysFor<Layer>& rays,
                                  const TileRays* d_rays, const Layer& layer, const float* row, Index tangent,
                                  Bits blocks, const Floats* alphas) const {
    using Number = Dual<1>;
    using Shape = typename decltype(layer.shape)::template On<Number>;
    const auto dual = [](Floats value, Floats by) { return Number{value, {by}}; };
    const float* d_row = row + tangent * (Layer::kFirstValue + canvas.channels());
    const Shape shape = Shape::from([&](int column) { return dual(all(row[column]), all(d_row[column])); });
    const Number depth = Layer::kHasDepth ? dual(layer.depth, all(d_row[Layer::kColumns])) : Number{};
    const auto ray_at = [&](unsigned block) JAXGS_LAMBDA {
      if constexpr (Layer::kHasDepth) {
        const Ray ray = rays[block], by = d_rays == nullptr ? Ray{} : (*d_rays)[block];
        RayOf<Number> both{{}, {}, ray.has_origin};
        for (int k = 0; k < 3; ++k) {
          both.direction[k] = dual(ray.direction[k], by.direction[k]);
          both.origin[k] = dual(ray.origin[k], by.origin[k]);
        }
        return both;
      } else {
        return rays[block];
      }
    };

    each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
      const Pixels& before = canvas[block];
      Pixels& d_pixels = canvas[tangent * kBlocks + block];
      const auto hit = shape.hit(ray_at(block), depth, near);
      Number transmittance = dual(before.transmittance, d_pixels.transmittance);
      const Number weight = attenuate(thresholds, dual_alpha(hit.exponent, alphas[block]), transmittance);
      if constexpr (Layer::kHasDepth) {
        const DepthStatistics<Ints>& of = depths[block];
        DepthStatistics<Ints>& d = depths[tangent * kBlocks + block];
        DepthStatistics<Ints, Number> both{dual(of.mean, d.mean), dual(of.spread, d.spread), dual(of.median, d.median),
                                           Ints{}};
        both.add(dual(before.alpha, -d_pixels.transmittance), before.transmittance, weight, hit.depth, Ints{});
        d = {both.mean.by[0], both.spread.by[0], both.median.by[0], Ints{}};
      }
      d_pixels.transmittance = transmittance.by[0];
      for (std::size_t c = 0; c < layer.values.size(); ++c) {
        const Number value = dual(layer.values[c], all(d_row[Layer::kFirstValue + c]));
        d_pixels.channel(c) = fma(weight, value, dual(Floats{}, d_pixels.channel(c))).by[0];
      }
    });
  }

  // Alpha is 1 − T, so its tangents are not summed.
  void find_tangents_of_alpha(Index tangents) const {
    for (Index at = kBlocks; at < (1 + tangents) * kBlocks; ++at) canvas[at].alpha = -canvas[at].transmittance;
  }

  const Canvas<Layer::kChannels> canvas;
  const Scratch<DepthStatistics<Ints>> depths;
};

}  // namespace jaxgs

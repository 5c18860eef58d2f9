// The forward compositor on dual numbers, which gives the pictures and their tangents in one walk.
//
// Constants: those of the headers; kCount, the number of primitives; kTangents, the length of the tangents' leading
// axis; kHeldTangents, how many of them one warp takes; and kMovesRays, which says that the rays have tangents.
#include "patch.h"
// It needs `Patch`.
#include "splatting/dual_alpha.h"
#include "walk.h"

namespace jaxgs {

struct Arrays {
  const int *ids, *boxes, *starts, *ends, *order;
  const float *bounds, *values[3], *splats, *depths, *rays[6];  // only surfaces have the last three
  const float* entering;                                        // as in front_to_back.h
  const float *d_splats, *d_values[3], *d_depths, *d_rays[6];
  float *images[3], *alpha, *transmittance, *statistics[3];
  float *d_images[3], *d_alpha, *d_transmittance, *d_statistics[3];
};

using Number = Dual<kHeldTangents>;
constexpr int kTangentGroups = divide_up(kTangents, kHeldTangents);

__forceinline__ void run(int block, const Arrays& arrays) {
  const Patch patch(block / kTangentGroups, arrays);
  if (patch.is_outside()) return;
  const int first_tangent = block % kTangentGroups * kHeldTangents;
  // The last group may have too few tangents. It then takes the last one again.
  const auto tangent = [&](int i) -> Index { return min(first_tangent + i, kTangents - 1); };
  // The tangents of a ray are read anew for each entry, as there are too few registers to keep them.
  const auto ray_of = [&](const Step& step) {
    if constexpr (kMovesRays) {
      const Index pixel = patch.pixel(step.pixel);
      return ray_at<Number>(patch, step.pixel, [&](int plane) {
        const auto by = [&](int i) { return arrays.d_rays[plane][tangent(i) * kWidth * kHeight + pixel]; };
        return make_dual<kHeldTangents>(arrays.rays[plane][pixel], by);
      });
    } else {
      return step.ray;
    }
  };

  float transmittance[kPixels];
  Number dual_transmittance[kPixels] = {}, alpha_sum[kPixels] = {}, image[kPixels][4 * kHeldQuads] = {};
  DepthStatistics<int, Number> depths[kPixels] = {};
  const auto blend = [&](const Entry& entry, const Step& step) {
    const int k = step.pixel;
    if (!step.counts || (kMovesRays && !patch.has_pixel(k))) return;
    // A number of the entry, with the tangents that place(row) points to in the rows of all tangents.
    const auto dual = [&](float value, const auto& place) {
      return make_dual<kHeldTangents>(value, [&](int i) { return *place(tangent(i) * kCount + entry.id); });
    };
    const auto shape = Primitive::On<Number>::from([&](int column) {
      const float* splats = kSurfaces ? arrays.splats : arrays.bounds;
      const auto place = [&](Index row) { return arrays.d_splats + row * Primitive::kColumns + column; };
      return dual(splats[Index{entry.id} * Primitive::kColumns + column], place);
    });
    const Number depth =
        kSurfaces ? dual(arrays.depths[entry.id], [&](Index row) { return arrays.d_depths + row; }) : Number{};
    const auto hit = shape.hit(ray_of(step), depth, kNear);
    const Number alpha = dual_alpha(hit.exponent, step.alpha);

    dual_transmittance[k].value = step.transmittance;
    const Number weight = alpha * dual_transmittance[k];
    dual_transmittance[k] *= 1 - alpha;
    if (kSurfaces) depths[k].add(alpha_sum[k], step.transmittance, weight, hit.depth, 0);
    alpha_sum[k] += weight;
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      if (!patch.has_channel(c)) continue;
      const auto place = [&](Index row) { return channel(arrays.d_values, row, patch.first_channel + c); };
      image[k][c] = fma(weight, dual(entry.values[c], place), image[k][c]);
    }
  };
  front_to_back(patch, arrays, transmittance, blend, [](const Entry* /*batch*/) {}, arrays.entering);

#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    if (!patch.has_pixel(k)) continue;
    const Index pixel = patch.pixel(k);
    const auto write = [&](const Number& number, float* value, const auto& place) {
      if (first_tangent == 0) *value = number.value;
#pragma unroll
      for (int i = 0; i < kHeldTangents; ++i) *place(tangent(i) * kWidth * kHeight + pixel) = number.by[i];
    };
    const auto write_plane = [&](const Number& number, float* values, float* tangents) {
      write(number, values + pixel, [&](Index row) { return tangents + row; });
    };
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      if (!patch.has_channel(c)) continue;
      const auto place = [&](Index row) { return channel(arrays.d_images, row, patch.first_channel + c); };
      write(image[k][c], channel(arrays.images, pixel, patch.first_channel + c), place);
    }
    if (!patch.leads()) continue;
    dual_transmittance[k].value = transmittance[k];
    write_plane(alpha_sum[k], arrays.alpha, arrays.d_alpha);
    write_plane(dual_transmittance[k], arrays.transmittance, arrays.d_transmittance);
    if (!kSurfaces) continue;
    write_plane(depths[k].mean, arrays.statistics[0], arrays.d_statistics[0]);
    write_plane(depths[k].spread, arrays.statistics[1], arrays.d_statistics[1]);
    write_plane(depths[k].median, arrays.statistics[2], arrays.d_statistics[2]);
  }
}

}  // namespace jaxgs

// Blends front to back. A warp stops as soon as its own pixels are opaque.
#pragma once

#include "walk.h"

namespace jaxgs {

struct Arrays {
  const int *ids, *boxes, *starts, *ends, *order;
  const float* coords;  // only `calc_render` has these, and only `render` has boxes
  const float *bounds, *values[3];
  const float *splats, *depths, *rays[6];  // only surfaces have these
  const float* entering;                   // the transmittance with which pixels start, or null for 1
  float *images[3], *alpha, *transmittance;
  float* statistics[3];  // of depth: the mean, the spread and the median. Only surfaces have these and `at_median`
  int* taken;            // one more than the position of each pixel's last contributor; 0 if it has none
  int* at_median;
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const Patch patch(block, arrays);
  if (patch.is_outside()) return;
  // Alpha is summed: 1 − T would lose faint pixels, and their depth with them.
  float transmittance[kPixels], alpha_sum[kPixels] = {}, image[kPixels][4 * kHeldQuads] = {};
  int last[kPixels];
  DepthStatistics<int> depths[kPixels] = {};
#pragma unroll
  for (int k = 0; k < kPixels; ++k) last[k] = -1;

  const auto blend = [&](const Entry& entry, const Step& step) {
    const int k = step.pixel;
    if (kSurfaces) depths[k].add(alpha_sum[k], step.transmittance, step.weight, step.depth, entry.position + 1);
    alpha_sum[k] += step.weight;
    last[k] = step.counts ? entry.position : last[k];
#pragma unroll
    for (int c = 0; c < kHeld; ++c) image[k][c] = fmaf(step.weight, entry.values[c], image[k][c]);
  };
  front_to_back(patch, arrays, transmittance, blend, [](const Entry* /*batch*/) {}, arrays.entering);

#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    if (!patch.has_pixel(k)) continue;
    const Index pixel = patch.pixel(k);
#pragma unroll
    for (int c = 0; c < kHeld; ++c) {
      if (patch.has_channel(c)) *channel(arrays.images, pixel, patch.first_channel + c) = image[k][c];
    }
    if (!patch.leads()) continue;
    arrays.alpha[pixel] = alpha_sum[k], arrays.transmittance[pixel] = transmittance[k];
    arrays.taken[pixel] = last[k] + 1;
    if (!kSurfaces) continue;
    arrays.statistics[0][pixel] = depths[k].mean;
    arrays.statistics[1][pixel] = depths[k].spread;
    arrays.statistics[2][pixel] = depths[k].median;
    arrays.at_median[pixel] = depths[k].at_median;
  }
}

}  // namespace jaxgs

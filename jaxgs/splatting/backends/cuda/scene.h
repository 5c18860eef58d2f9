// What the projection's kernels read, with a Gaussian in each thread.
//
// Constants: kModel, kDistortionTerms, kRolling, kWidth, kHeight, kNear, kFar and kBlur of the camera,
// and kPrimitive.
#pragma once

#define JAXGS_MAY_ROLL kRolling
#define JAXGS_MAY_BEND (kDistortionTerms > 0 || static_cast<Model>(kModel) == Model::kEquirect)

#include "rows.h"
#include "splatting/primitives/table.h"
#include "splatting/shading.h"

namespace jaxgs {

using Primitive = PrimitiveOf<kPrimitive>::Type;

template <typename Arrays>
__forceinline__ Camera read_camera(const Arrays& arrays) {
  constexpr CameraKind kKind{static_cast<Model>(kModel), {kWidth, kHeight}, kNear, kFar, kBlur,
                             kDistortionTerms,           kRolling};
  return {kKind, {arrays.viewmat, arrays.intrinsics, arrays.optics}};
}

template <typename Arrays>
__forceinline__ Gaussian read_gaussian(const Arrays& arrays, int n) {
  return {read_row<3>(arrays.means, n), read_row<4>(arrays.quats, n), read_row<3>(arrays.log_scales, n),
          arrays.opacity_logits[n]};
}

// The caller adds up the warps' sums, in a fixed order and with no contention for a few addresses.
template <int kNumbers>
__forceinline__ void write_camera_sums(const CameraGradient& gradient, float* sums) {
  float own = 0;
#pragma unroll
  for (int i = 0; i < kNumbers; ++i) {
    const float sum = i < CameraNumbers::kFold ? sum_lanes(gradient.numbers[i]) : 0.0F;
    own = lane() == i % kWarp ? sum : own;
    const bool is_full = i % kWarp == kWarp - 1 || i == kNumbers - 1;
    if (is_full && lane() <= i % kWarp) sums[i - i % kWarp + lane()] = own;
  }
}

}  // namespace jaxgs

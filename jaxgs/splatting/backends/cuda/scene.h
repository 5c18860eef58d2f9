// What the projection's kernels read, with a Gaussian in each thread.
//
// Constants: kModel, kDistortionTerms, kRolling, kWidth, kHeight, kNear, kFar and kBlur of the camera,
// and kPrimitive.
#pragma once

#define JAXGS_MAY_ROLL kRolling
#define JAXGS_MAY_BEND (kDistortionTerms > 0 || static_cast<Model>(kModel) == Model::kEquirect)

#include "harmonic_rows.h"
#include "splatting/primitives/table.h"
#include "splatting/shading.h"

namespace jaxgs {

using Primitive = PrimitiveOf<kPrimitive>::Type;

// A row of an array, aligned so that it moves in as few loads or stores as its size allows.
template <int kSize>
struct alignas(kSize % 4 == 0   ? 16
               : kSize % 2 == 0 ? 8
                                : 4) Row {
  Vector<kSize> vector;
};

template <int kSize>
__forceinline__ Vector<kSize> read_row(const float* array, Index row) {
  const Row<kSize> loaded = reinterpret_cast<const Row<kSize>*>(array)[row];
  return loaded.vector;
}

template <int kSize>
__forceinline__ void write_row(float* array, Index row, const Vector<kSize>& vector) {
  reinterpret_cast<Row<kSize>*>(array)[row] = {vector};
}

template <typename Arrays>
__forceinline__ Camera read_camera(const Arrays& arrays) {
  constexpr CameraKind kKind{
      static_cast<Model>(kModel), {kWidth, kHeight}, kNear, kFar, kBlur, kDistortionTerms, kRolling};
  return {kKind, {arrays.viewmat, arrays.intrinsics, arrays.optics}};
}

template <typename Arrays>
__forceinline__ Gaussian read_gaussian(const Arrays& arrays, int n) {
  return {read_row<3>(arrays.means, n), read_row<4>(arrays.quats, n), read_row<3>(arrays.log_scales, n),
          arrays.opacity_logits[n]};
}

}  // namespace jaxgs

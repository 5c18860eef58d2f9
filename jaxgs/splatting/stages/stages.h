// What the stages' kernels do for each Gaussian. They rearrange the arguments and results of `render`'s own formulas.
#pragma once

#include "splatting/projection_backward.h"
#include "splatting/shading.h"

namespace jaxgs {

// The arguments of `project`, or their gradient.
struct Activated {
  Vector<3> mean;
  Vector<4> quat;
  Vector<3> scales;
  Floats opacity;

  JAXGS_INLINE Shape shape() const { return shape_of(mean, quat, scales, opacity); }
};

// The fields of a `Projection` that have derivatives, or their gradient.
struct OnScreen {
  Vector<2> mean;
  Vector<3> conic;
  Floats depth, opacity;

  // Zeros for a culled Gaussian.
  static JAXGS_INLINE OnScreen from(const Projected<kSplat>& projected) {
    const Mask kept = projected.kept;
    OnScreen fields{{}, {}, only(kept, projected.depth), only(kept, projected.opacity)};
    for (int i = 0; i < 2; ++i) fields.mean[i] = only(kept, projected.splat[i]);
    for (int i = 0; i < 3; ++i) fields.conic[i] = only(kept, projected.splat[2 + i] * (1 / conic_to_exponent(i)));
    return fields;
  }

  JAXGS_INLINE Mask is_nonzero() const {
    Mask nonzero = (mean[0] != 0) | (mean[1] != 0) | (depth != 0) | (opacity != 0);
    for (int i = 0; i < 3; ++i) nonzero |= conic[i] != 0;
    return nonzero;
  }
};

// The gradient of the arguments of `project`. The last three parameters are those of `project_backward`.
template <typename Moved>
JAXGS_INLINE Activated activated_backward(const Camera& camera, const Activated& gaussian, bool antialias,
                                          const OnScreen& d, const Moved& moved, Mask kept, CameraGradient* d_camera) {
  const Shape shape = gaussian.shape();
  const Floats opacity = antialias ? project(Splat{}, camera, shape, true, 0).opacity : gaussian.opacity;
  Vector<kSplat> d_splat = {d.mean[0], d.mean[1], {}, {}, {}, d.opacity * opacity * (1 / kLog2E)};
  for (int i = 0; i < 3; ++i) d_splat[2 + i] = d.conic[i] * (1 / conic_to_exponent(i));
  const ShapeGradient d_shape =
      project_backward(Splat{}, camera, moved, shape, antialias, d_splat, d.depth, kept, d_camera);
  Activated gradient{d_shape.mean, quat_backward(gaussian.quat, d_shape), {}, d.opacity * (opacity / gaussian.opacity)};
  // The covariance has a scale's square, so the gradient at a scale of 0 is 0.
  for (int a = 0; a < 3; ++a) {
    gradient.scales[a] = only(gaussian.scales[a] != 0, d_shape.log_scales[a] / gaussian.scales[a]);
  }
  return gradient;
}

// Whether a direction and all its `stored` coefficients are finite.
JAXGS_INLINE Mask is_good_row(const Vector<3>& ray, const Floats* coefficients, int stored) {
  Mask good = is_finite(ray[0]) & is_finite(ray[1]) & is_finite(ray[2]);
  JAXGS_UNROLL
  for (int i = 0; i < stored; ++i) good &= is_finite(coefficients[i]);
  return good;
}

// The result of `spherical_harmonics`, which is NaN for a bad row.
JAXGS_INLINE Vector<3> harmonics_along(const Harmonics& harmonics, const Vector<3>& ray, const Floats* coefficients,
                                       int stored) {
  const Mask good = is_good_row(ray, coefficients, stored);
  Vector<3> sums = sum_harmonics(harmonics, Unit<3>(ray).direction, coefficients);
  for (int c = 0; c < 3; ++c) sums[c] = good ? sums[c] : infinity() * 0;
  return sums;
}

}  // namespace jaxgs

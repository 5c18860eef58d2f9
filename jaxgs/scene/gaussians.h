// A Gaussian of gaussians.py without its harmonics: as it is stored, and as a shape in the world.
#pragma once

#include "rotations.h"

namespace jaxgs {

JAXGS_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(-x)); }
// The quotient's own derivative would overflow with the exponential.
template <int kTangents>
JAXGS_INLINE Dual<kTangents> sigmoid(const Dual<kTangents>& x) {
  return x.through(sigmoid(x.value), sigmoid(x.value) * sigmoid(-x.value));
}

// The stored fields, or their gradient.
template <typename Number>
struct GaussianOf {
  Vector<3, Number> mean;
  Vector<4, Number> quat;
  Vector<3, Number> log_scales;
  Number opacity_logit;
};
using Gaussian = GaussianOf<Floats>;

// The Gaussian as it moves along each of the tangents.
template <int kTangents>
JAXGS_INLINE GaussianOf<Dual<kTangents>> moving(const Gaussian& gaussian, const Gaussian (&tangents)[kTangents]) {
  GaussianOf<Dual<kTangents>> duals;
  JAXGS_UNROLL
  for (int i = 0; i < 3; ++i) {
    duals.mean[i] = make_dual<kTangents>(gaussian.mean[i], [&](int t) { return tangents[t].mean[i]; });
    duals.log_scales[i] =
        make_dual<kTangents>(gaussian.log_scales[i], [&](int t) { return tangents[t].log_scales[i]; });
  }
  JAXGS_UNROLL
  for (int i = 0; i < 4; ++i) {
    duals.quat[i] = make_dual<kTangents>(gaussian.quat[i], [&](int t) { return tangents[t].quat[i]; });
  }
  duals.opacity_logit = make_dual<kTangents>(gaussian.opacity_logit, [&](int t) { return tangents[t].opacity_logit; });
  return duals;
}

// What a projection reads. Its covariance is the sum of (scale · axis)(scale · axis)ᵀ, whatever the axes are.
template <typename Number>
struct ShapeOf {
  Vector<3, Number> mean, axes[3], scales;
  Number opacity;
  Mask sound;  // false for a zero quaternion
};
using Shape = ShapeOf<Floats>;

struct ShapeGradient {
  Vector<3> mean, axes[3], log_scales;
  Floats log_opacity;
};

template <typename Number>
JAXGS_INLINE ShapeOf<Number> shape_of(const Vector<3, Number>& mean, const Vector<4, Number>& quat,
                                      const Vector<3, Number>& scales, const Number& opacity) {
  const Unit<4, Number> unit(quat);
  ShapeOf<Number> shape{mean, {}, scales, opacity, unit.nonzero};
  find_axes(unit.direction, shape.axes);
  return shape;
}

template <typename Number>
JAXGS_INLINE ShapeOf<Number> activate(const GaussianOf<Number>& gaussian) {
  ShapeOf<Number> shape = shape_of(gaussian.mean, gaussian.quat, {}, sigmoid(gaussian.opacity_logit));
  for (int a = 0; a < 3; ++a) shape.scales[a] = exp(gaussian.log_scales[a]);
  return shape;
}

JAXGS_INLINE Vector<4> quat_backward(const Vector<4>& quat, const ShapeGradient& d_shape) {
  const Unit<4> unit(quat);
  return unit.backward(rotation_backward(unit.direction, d_shape.axes));
}

JAXGS_INLINE Gaussian activate_backward(const Gaussian& gaussian, const ShapeGradient& d_shape) {
  return {d_shape.mean, quat_backward(gaussian.quat, d_shape), d_shape.log_scales,
          d_shape.log_opacity * sigmoid(-gaussian.opacity_logit)};
}

}  // namespace jaxgs

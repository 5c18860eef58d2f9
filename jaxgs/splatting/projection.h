// From a Gaussian in the world to a splat and its colour. The formulas and their reasons are in
// jaxgs/splatting/projection.py.
#pragma once

#include "scene/harmonics.h"
#include "scene/lenses.h"
#include "scene/rotations.h"
#include "splatting/primitives/gaussian.h"

namespace jaxgs {

constexpr float kBlur = 0.3F;

// What takes entry i of a conic to its factor in the splat's exponent.
JAXGS_INLINE float conic_to_exponent(int i) { return i == 1 ? -kLog2E : -0.5F * kLog2E; }

JAXGS_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(-x)); }

// A Gaussian without its harmonics, or the gradient of one.
struct Gaussian {
  Vector<3> mean;
  Vector<4> quat;
  Vector<3> log_scales;
  Floats opacity_logit;
};

// The covariance on the screen is M Mᵀ, where M = J W R S has the rows u and v.
struct Footprint {
  Unit<4> quat;
  Vector<3> scales, axes[3];  // an axis is a column of R
  Vector<3> jacobian[2];      // the rows of J, in pixels
  Vector<3> turned[2];        // the rows of J W
  Vector<3> u, v, normal;
  Floats xx, yy, sharp, inverse;  // the variances, the determinant before the blur, and 1 over it after
  Vector<3> conic;

  template <typename Number>
  JAXGS_INLINE Footprint(const Camera& camera, const Gaussian& gaussian, const Lens<Number>& lens)
      : quat(gaussian.quat), scales(gaussian.log_scales) {
    find_axes(quat.direction, axes);
    for (int i = 0; i < 2; ++i) {
      turned[i] = {};
      for (int j = 0; j < 3; ++j) {
        jacobian[i][j] = camera.times_focal(i, value_of(lens.jacobian[0][j]), value_of(lens.jacobian[1][j]));
        for (int k = 0; k < 3; ++k) turned[i][k] += jacobian[i][j] * camera.linear[j][k];
      }
    }
    for (int a = 0; a < 3; ++a) {
      scales[a] = exp(scales[a]);
      u[a] = dot(turned[0], axes[a]) * scales[a];
      v[a] = dot(turned[1], axes[a]) * scales[a];
    }
    normal = cross(u, v);
    xx = dot(u, u), yy = dot(v, v), sharp = dot(normal, normal);
    inverse = 1 / (sharp + kBlur * (xx + yy) + kBlur * kBlur);
    xx += kBlur, yy += kBlur;
    conic = {yy * inverse, -dot(u, v) * inverse, xx * inverse};
  }
};

// The numbers mean something only where `kept` holds.
template <int kColumns>
struct Projected {
  Mask kept;
  Vector<kColumns> splat;  // its last number is the logarithm of the opacity
  Floats depth;
  Vector<2> radii;
  Vector<kSplat> bounds;  // only for a primitive that is no Gaussian on the screen: a Gaussian that reaches as far

  // Gives the Gaussians that are not kept zeros, and a log opacity of −∞.
  JAXGS_INLINE void clear_culled() {
    for (int i = 0; i < kColumns - 1; ++i) splat[i] = only(kept, splat[i]);
    for (int i = 0; i < kSplat - 1; ++i) bounds[i] = only(kept, bounds[i]);
    bounds[kSplat - 1] = splat[kColumns - 1] = kept ? splat[kColumns - 1] : -infinity();
    depth = only(kept, depth), radii = {only(kept, radii[0]), only(kept, radii[1])};
  }
};

template <typename Primitive>
JAXGS_INLINE Projected<Primitive::kColumns> project(const Camera& camera, const Gaussian& gaussian, bool antialias,
                                                    float alpha_min);

template <>
JAXGS_INLINE Projected<kSplat> project<Splat>(const Camera& camera, const Gaussian& gaussian, bool antialias,
                                              float alpha_min) {
  const Vector<3> point = camera.from_world(gaussian.mean);
  const Lens<Floats> lens = through_lens(camera, point);
  const Footprint footprint(camera, gaussian, lens);
  Floats opacity = sigmoid(gaussian.opacity_logit);
  if (antialias) opacity *= sqrt(max(footprint.sharp * footprint.inverse, Floats{}));

  Mask kept = (lens.depth > camera.near) & (lens.depth < camera.far) & (opacity > alpha_min) & footprint.quat.nonzero;
  kept &= lens.unsound == 0;
  kept &= (footprint.conic[0] > 0) & (footprint.conic[2] > 0);  // 0 if the determinant overflowed
  for (int i = 0; i < 3; ++i) kept &= is_finite(point[i]) & is_finite(footprint.conic[i]);
  const Floats reach_squared = alpha_min > 0 ? 2 * log(opacity / alpha_min) : infinity();
  const Vector<2> radii = {sqrt(reach_squared * footprint.xx), sqrt(reach_squared * footprint.yy)};
  Vector<kSplat> splat;
  for (int i = 0; i < 2; ++i) {
    splat[i] = camera.times_focal(i, lens.normalized[0], lens.normalized[1]) + camera.principal[i];
    kept &= is_finite(splat[i]) & (radii[i] > 0) & (splat[i] + radii[i] > 0) & (splat[i] - radii[i] < camera.size[i]);
  }
  for (int i = 0; i < 3; ++i) splat[2 + i] = conic_to_exponent(i) * footprint.conic[i];
  splat[5] = log(opacity) * kLog2E;
  return {kept, splat, lens.depth, radii, {}};
}

// The colour before it is clamped at 0. `coefficients` has three for each harmonic.
JAXGS_INLINE Vector<3> unclamped_color(const Harmonics& harmonics, const Vector<3>& direction,
                                       const Floats* coefficients) {
  Floats basis[kMaxHarmonics];
  harmonics.each(direction, [&](int k, Floats harmonic) { basis[k] = harmonic; });
  Vector<3> sum{};
  JAXGS_UNROLL
  for (int k = 0; k < harmonics.count; ++k) {
    for (int c = 0; c < 3; ++c) sum[c] += basis[k] * coefficients[3 * k + c];
  }
  return {0.5F + sum[0], 0.5F + sum[1], 0.5F + sum[2]};
}

// The colour. A Gaussian is no longer `kept` if that overflows, or any of its `stored` coefficients is not finite.
JAXGS_INLINE Vector<3> shade(const Camera& camera, const Harmonics& harmonics, const Vector<3>& mean,
                             const Floats* coefficients, int stored, Mask& kept) {
  JAXGS_UNROLL
  for (int i = 0; i < stored; ++i) kept &= is_finite(coefficients[i]);
  const Vector<3> direction = harmonics.degree > 0 ? camera.view_direction(mean).direction : Vector<3>{};
  Vector<3> color = unclamped_color(harmonics, direction, coefficients);
  for (int c = 0; c < 3; ++c) kept &= is_finite(color[c]);
  for (int c = 0; c < 3; ++c) color[c] = only(kept, max(Floats{}, color[c]));
  return color;
}

}  // namespace jaxgs

// A Gaussian's colour from its spherical harmonics, and its derivatives. Each harmonic has three `coefficients`.
#pragma once

#include "scene/camera_gradient.h"
#include "scene/harmonics.h"

namespace jaxgs {

constexpr float kBlack = -3e-4F;  // down to here, a clamped colour has derivatives; `_BLACK` in plain_projector.py

// The harmonics at a direction, each times its coefficients.
template <typename Number>
JAXGS_INLINE Vector<3, Number> sum_harmonics(const Harmonics& harmonics, const Vector<3, Number>& direction,
                                             const Floats* coefficients) {
  Vector<3, Number> sum{};
  harmonics.each(direction, [&](long k, const Number& harmonic) JAXGS_LAMBDA {
    for (int c = 0; c < 3; ++c) sum[c] += harmonic * coefficients[3 * k + c];
  });
  return sum;
}

// The colour before it is clamped at 0.
template <typename Number>
JAXGS_INLINE Vector<3, Number> unclamped_color(const Harmonics& harmonics, const Vector<3, Number>& direction,
                                               const Floats* coefficients) {
  const Vector<3, Number> sum = sum_harmonics(harmonics, direction, coefficients);
  return {0.5F + sum[0], 0.5F + sum[1], 0.5F + sum[2]};
}

// The colour. A Gaussian is no longer `kept` if that overflows, or any of its `stored` coefficients is not finite.
JAXGS_INLINE Vector<3> shade(const Camera& camera, const Harmonics& harmonics, const Vector<3>& mean,
                             const Floats* coefficients, int stored, Mask& kept) {
  JAXGS_UNROLL
  for (int i = 0; i < stored; ++i) kept &= is_finite(coefficients[i]);
  const Vector<3> direction = harmonics.degree > 0 ? Unit<3>(camera.view_ray(mean)).direction : Vector<3>{};
  Vector<3> color = unclamped_color(harmonics, direction, coefficients);
  for (int c = 0; c < 3; ++c) kept &= is_finite(color[c]);
  for (int c = 0; c < 3; ++c) color[c] = only(kept, max(Floats{}, color[c]));
  return color;
}

// The derivatives of the colour, in both directions. They are 0 unless the Gaussian is `kept`.
class ColorDerivatives {
 public:
  JAXGS_INLINE ColorDerivatives(const Camera& camera, const Harmonics& harmonics, const Vector<3>& mean,
                                const Floats* coefficients, Mask kept)
      : harmonics_(harmonics), ray_(camera.view_ray(mean)) {
    const Vector<3> color = unclamped_color(harmonics, ray_.direction, coefficients);
    for (int c = 0; c < 3; ++c) lit_[c] = kept & (color[c] >= kBlack);
  }

  // Those of the harmonics' sum itself along a ray, with no clamp.
  JAXGS_INLINE ColorDerivatives(const Harmonics& harmonics, const Vector<3>& ray, Mask kept)
      : harmonics_(harmonics), ray_(ray), lit_{kept, kept, kept} {}

  // The gradient of the ray from the camera, for `view_ray_backward`.
  JAXGS_INLINE Vector<3> ray_backward(const Floats* coefficients, const Vector<3>& d_color) const {
    const Vector<3> d_sum = where_lit(d_color);
    Vector<3> d_direction{};
    harmonics_.each(variables(ray_.direction), [&](long k, const Dual<3>& harmonic) JAXGS_LAMBDA {
      const Floats* three = coefficients + 3 * k;
      const Floats d_harmonic = dot(d_sum, Vector<3>{three[0], three[1], three[2]});
      for (int i = 0; i < 3; ++i) d_direction[i] += d_harmonic * harmonic.by[i];
    });
    return ray_.backward(d_direction);
  }

  JAXGS_INLINE void coefficients_backward(const Vector<3>& d_color, Floats* d_coefficients, int stored) const {
    const Vector<3> d_sum = where_lit(d_color);
    harmonics_.each(ray_.direction, [&](long k, Floats harmonic) JAXGS_LAMBDA {
      for (int c = 0; c < 3; ++c) d_coefficients[3 * k + c] = harmonic * d_sum[c];
    });
    for (int i = 3 * harmonics_.count; i < stored; ++i) d_coefficients[i] = Floats{};
  }

  // The colour's Jacobian by the direction, which serves any number of tangents.
  JAXGS_INLINE Vector<3, Dual<3>> by_direction(const Floats* coefficients) const {
    return sum_harmonics(harmonics_, variables(ray_.direction), coefficients);
  }

  // The colour's tangent from those of the camera and the mean.
  JAXGS_INLINE Vector<3> ray_tangent(const Vector<3, Dual<3>>& by_direction, const MovingCamera<1>& camera,
                                     const Vector<3>& mean, const Vector<3>& d_mean) const {
    Vector<3, Dual<1>> moving_mean;
    for (int k = 0; k < 3; ++k) moving_mean[k] = {mean[k], {d_mean[k]}};
    // The Jacobian of scaling to length 1 is symmetric, so it is the same in both directions.
    const Vector<3> d_direction = ray_.backward(tangents_of(camera.view_ray(moving_mean), 0));
    Vector<3> d_color{};
    for (int c = 0; c < 3; ++c) {
      for (int k = 0; k < 3; ++k) d_color[c] += by_direction[c].by[k] * d_direction[k];
    }
    return where_lit(d_color);
  }

  // The colour's tangent from that of the coefficients.
  JAXGS_INLINE Vector<3> coefficients_tangent(const Floats* d_coefficients) const {
    return where_lit(sum_harmonics(harmonics_, ray_.direction, d_coefficients));
  }

 private:
  JAXGS_INLINE Vector<3> where_lit(const Vector<3>& color) const {
    return {only(lit_[0], color[0]), only(lit_[1], color[1]), only(lit_[2], color[2])};
  }

  const Harmonics& harmonics_;
  Unit<3> ray_;
  Mask lit_[3];  // where the clamp lets a derivative pass
};

}  // namespace jaxgs

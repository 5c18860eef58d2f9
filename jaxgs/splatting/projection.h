// From a Gaussian in the world to a splat. The formulas and their reasons are in jaxgs/splatting/projection.py. On dual
// numbers they give their own tangents.
#pragma once

#include "conic.h"
#include "scene/gaussians.h"
#include "scene/lenses.h"
#include "splatting/primitives/gaussian.h"

namespace jaxgs {

// What takes entry i of a conic to its factor in the splat's exponent.
JAXGS_INLINE float conic_to_exponent(int i) { return i == 1 ? -kLog2E : -0.5F * kLog2E; }

// The covariance on the screen is M Mᵀ, where M = J W R S has the rows u and v.
template <typename Number>
struct Footprint {
  Vector<3, Number> jacobian[2];  // the rows of J, in pixels
  Vector<3, Number> turned[2];    // the rows of J W
  Vector<3, Number> u, v;

  template <typename Scalar>
  JAXGS_INLINE Footprint(const CameraOf<Scalar>& camera, const ShapeOf<Number>& shape, const Lens<Number>& lens) {
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 3; ++j) jacobian[i][j] = camera.times_focal(i, lens.jacobian[0][j], lens.jacobian[1][j]);
      for (int k = 0; k < 3; ++k) {
        turned[i][k] =
            dot(jacobian[i], Vector<3, Scalar>{camera.linear[0][k], camera.linear[1][k], camera.linear[2][k]});
      }
    }
    for (int a = 0; a < 3; ++a) {
      u[a] = dot(turned[0], shape.axes[a]) * shape.scales[a];
      v[a] = dot(turned[1], shape.axes[a]) * shape.scales[a];
    }
  }
};

// The numbers mean something only where `kept` holds.
template <int kColumns, typename Number = Floats>
struct Projected {
  Mask kept;
  Vector<kColumns, Number> splat;  // its last number is the logarithm of the opacity
  Number depth;
  Vector<2> radii;
  Vector<kSplat> bounds;  // only for a primitive that is no Gaussian on the screen: a Gaussian that reaches as far
  Floats opacity{};       // only for a Gaussian on the screen, and with no derivative

  // Gives the Gaussians that are not kept zeros, and a log opacity of −∞.
  JAXGS_INLINE void clear_culled() {
    for (int i = 0; i < kColumns - 1; ++i) splat[i] = only(kept, splat[i]);
    for (int i = 0; i < kSplat - 1; ++i) bounds[i] = only(kept, bounds[i]);
    bounds[kSplat - 1] = splat[kColumns - 1] = kept ? splat[kColumns - 1] : -infinity();
    depth = only(kept, depth), radii = {only(kept, radii[0]), only(kept, radii[1])};
  }
};

// How many standard deviations from its centre a Gaussian still reaches `alpha_min`, squared.
JAXGS_INLINE Floats reach_squared_of(Floats opacity, float alpha_min) {
  return alpha_min > 0 ? 2 * log(opacity / alpha_min) : infinity();
}

// The first argument only stands for its type, which chooses the primitive.
template <typename Scalar, typename Number>
JAXGS_INLINE Projected<kSplat, Number> project(const Splat& /*primitive*/, const CameraOf<Scalar>& camera,
                                               const ShapeOf<Number>& shape, bool antialias, float alpha_min) {
  const Vector<3, Number> point = camera.from_world(shape.mean);
  const Lens<Number> lens = through_lens(camera, point);
  const Footprint<Number> footprint(camera, shape, lens);
  const ConicOf<Number> conic(footprint.u, footprint.v, camera.blur);
  Number opacity = shape.opacity;
  if (antialias) opacity *= conic.fade();

  Mask kept = (lens.depth > camera.near) & (lens.depth < camera.far) & (opacity > alpha_min) & shape.sound;
  kept &= lens.unsound == 0;
  kept &= (conic.entries[0] > 0) & (conic.entries[2] > 0);  // 0 if the determinant overflowed
  for (int i = 0; i < 3; ++i) kept &= is_finite(point[i]) & is_finite(conic.entries[i]);
  const Floats reach_squared = reach_squared_of(value_of(opacity), alpha_min);
  const Vector<2> radii = {sqrt(reach_squared * conic.variances[0]), sqrt(reach_squared * conic.variances[1])};
  Vector<kSplat, Number> splat;
  for (int i = 0; i < 2; ++i) {
    splat[i] = camera.times_focal(i, lens.normalized[0], lens.normalized[1]) + camera.principal[i];
    kept &= is_finite(splat[i]) & (radii[i] > 0) & (splat[i] + radii[i] > 0) & (splat[i] - radii[i] < camera.size[i]);
  }
  for (int i = 0; i < 3; ++i) splat[2 + i] = conic_to_exponent(i) * conic.entries[i];
  splat[5] = log(opacity) * kLog2E;
  return {kept, splat, lens.depth, radii, {}, value_of(opacity)};
}

}  // namespace jaxgs

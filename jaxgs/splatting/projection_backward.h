// The projection's gradients. It projects again, and then goes through the same steps in reverse.
#pragma once

#include "projection.h"
#include "scene/camera_gradient.h"

// As `JAXGS_MAY_ROLL` in lenses.h.
#ifndef JAXGS_CAMERA_MAY_MOVE
#define JAXGS_CAMERA_MAY_MOVE true
#endif

namespace jaxgs {

// Which gradients the caller asked for.
struct WantedFields {
  bool means, quats, log_scales, opacity_logits, sh, camera;

  constexpr bool needs_geometry() const { return means || quats || log_scales || opacity_logits || camera; }
  constexpr bool needs_direction(int degree) const { return degree > 0 && (means || camera); }
  constexpr bool needs_shading(int degree) const { return sh || needs_direction(degree); }
};

// The gradient of a shape, which means something only where `kept` holds. `d_camera` is null unless it is wanted, and
// `moved` is for `optics_backward`.
template <typename Moved>
JAXGS_INLINE ShapeGradient project_backward(const Splat& /*primitive*/, const Camera& camera, const Moved& moved,
                                            const Shape& shape, bool antialias, const Vector<kSplat>& d_splat,
                                            Floats d_depth, Mask kept, CameraGradient* d_camera) {
  const Vector<3> point = camera.from_world(shape.mean);
  const Lens<Dual<3>> by_point = through_lens(camera, variables(point));
  const Lens<Floats> lens = values_of(by_point);
  const Footprint<Floats> footprint(camera, shape, lens);

  ShapeGradient d_shape{};
  d_shape.log_opacity = d_splat[5] * kLog2E;
  Vector<3> d_conic, d_turned[2] = {};
  for (int i = 0; i < 3; ++i) d_conic[i] = conic_to_exponent(i) * d_splat[2 + i];
  const Conic conic(footprint.u, footprint.v, camera.blur);
  const auto d_m = conic.backward(d_conic, antialias ? &d_shape.log_opacity : nullptr);
  for (int a = 0; a < 3; ++a) {
    d_shape.log_scales[a] = d_m[0][a] * footprint.u[a] + d_m[1][a] * footprint.v[a];
    for (int i = 0; i < 2; ++i) {
      const Floats d_product = d_m[i][a] * shape.scales[a];
      for (int k = 0; k < 3; ++k) {
        d_turned[i][k] += d_product * shape.axes[a][k];
        d_shape.axes[a][k] += d_product * footprint.turned[i][k];
      }
    }
  }

  Lens<Floats> d_lens{};
  d_lens.depth = d_depth;
  const Vector<2> d_normalized =
      to_pixels_backward(camera, {lens.normalized[0], lens.normalized[1]}, {d_splat[0], d_splat[1]}, kept, d_camera);
  for (int i = 0; i < 2; ++i) d_lens.normalized[i] = d_normalized[i];
  const Vector<3> d_jacobian[2] = {camera.turned(d_turned[0]), camera.turned(d_turned[1])};
  JAXGS_UNROLL
  for (int j = 0; j < 3; ++j) {
    const Vector<2> d_column = times_focal_backward(camera, {lens.jacobian[0][j], lens.jacobian[1][j]},
                                                    {d_jacobian[0][j], d_jacobian[1][j]}, kept, d_camera);
    for (int i = 0; i < 2; ++i) d_lens.jacobian[i][j] = d_column[i];
    if (d_camera == nullptr) continue;
    for (int k = 0; k < 3; ++k) {
      d_camera->add_viewmat(j, k, kept,
                            footprint.jacobian[0][j] * d_turned[0][k] + footprint.jacobian[1][j] * d_turned[1][k]);
    }
  }

  Vector<3> d_point;
  for (int k = 0; k < 3; ++k) d_point[k] = along_tangent(by_point, d_lens, k);
  d_shape.mean = from_world_backward(camera, shape.mean, d_point, kept, d_camera);
  if constexpr (JAXGS_CAMERA_MAY_MOVE) {
    const Mask clamped = lens.clamped[0] | lens.clamped[1];
    if (d_camera != nullptr) optics_backward(camera, moved, point, clamped, d_lens, kept, *d_camera);
  }
  return d_shape;
}

}  // namespace jaxgs

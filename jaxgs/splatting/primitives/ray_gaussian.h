// A Gaussian along each pixel's ray: its alpha, its projection and their gradients. ray_gaussian.py has the formulas.
#pragma once

#include "gaussian.h"
#include "scene/outlines.h"
#include "splatting/projection_backward.h"

namespace jaxgs {

// One Gaussian in all lanes.
template <typename Number>
struct RayGaussianOf {
  static constexpr int kColumns = 13, kPosition = 3;
  static constexpr bool kHasBounds = true;

  template <typename Other>
  using On = RayGaussianOf<Other>;

  Vector<3, Number> centre, rows[3];  // the rows of A
  Number log2_opacity;
  Vector<3, Number> eye;  // o for a ray from the origin

  // Where a hit does not count, all but its exponent is 0.
  struct PeakHit : HitOf<Number> {
    Vector<3, Number> peak;  // o + depth · d
    Vector<3, Number> back;  // d / |d|²
    Number inverse;          // 1 / |d|²
  };

  template <typename Column>
  static JAXGS_INLINE RayGaussianOf from(const Column& column) {
    RayGaussianOf gaussian{
        {column(0), column(1), column(2)},
        {{column(3), column(4), column(5)}, {column(6), column(7), column(8)}, {column(9), column(10), column(11)}},
        column(12),
        {}};
    gaussian.eye = gaussian.to_sphere(Vector<3, Number>{-gaussian.centre[0], -gaussian.centre[1], -gaussian.centre[2]});
    return gaussian;
  }

  // The backward pass must round as the forward pass did, so the order of operations is fixed.
  template <typename RayNumber>
  JAXGS_INLINE PeakHit hit(const RayOf<RayNumber>& ray, Number /*depth*/, float near) const {
    const Vector<3, Number> o = ray.has_origin ? to_sphere(offset_of(ray)) : eye, d = to_sphere(ray.direction);
    const Vector<3, Number> moment = fused_cross(o, d);
    const Number inverse = 1 / fused_dot(d, d);
    const Number squared = fused_dot(moment, moment) * inverse, depth = -fused_dot(o, d) * inverse;
    const Mask counts = (depth > near) & (squared < infinity());  // not for a direction of 0, which gives NaN
    const Number exponent = fma(squared, all(-0.5F * kLog2E), log2_opacity);
    const Vector<3, Number> back = {only(counts, d[0] * inverse), only(counts, d[1] * inverse),
                                    only(counts, d[2] * inverse)};
    // As a sum, the peak would cancel along the short axis of a flat Gaussian.
    const Vector<3, Number> peak = fused_cross(back, moment);
    return {{select(counts, exponent, as<Number>(-infinity())), only(counts, depth)},
            {only(counts, peak[0]), only(counts, peak[1]), only(counts, peak[2])},
            back,
            only(counts, inverse)};
  }

  // The first three terms are the gradient of o. That of d is depth times as much, less d_depth · peak / |d|².
  JAXGS_INLINE Vector<kColumns + 1> terms(const PeakHit& hit, const Ray& ray, Floats /*depth*/, Floats d_exponent,
                                          Floats d_depth, bool uses_depth) const {
    const Floats by_radius = -kLog2E * d_exponent;
    Vector<3> to_peak = offset_of(ray);
    for (int k = 0; k < 3; ++k) to_peak[k] += hit.depth * ray.direction[k];
    Vector<kColumns + 1> terms{};
    for (int i = 0; i < 3; ++i) {
      terms[i] = by_radius * hit.peak[i];
      if (uses_depth) terms[i] -= d_depth * hit.back[i];
      for (int k = 0; k < 3; ++k) terms[3 + 3 * i + k] = terms[i] * to_peak[k];
      if (!uses_depth) continue;
      for (int k = 0; k < 3; ++k) terms[3 + 3 * i + k] -= d_depth * hit.inverse * hit.peak[i] * ray.direction[k];
    }
    terms[kColumns - 1] = d_exponent;
    return terms;
  }

  JAXGS_INLINE Vector<kColumns + 1> gradient(Vector<kColumns + 1> terms) const {
    const Vector<3> d_offset = to_sphere_backward({terms[0], terms[1], terms[2]});
    for (int k = 0; k < 3; ++k) terms[k] = -d_offset[k];
    return terms;
  }

  JAXGS_INLINE Ray ray_gradient(const PeakHit& hit, const Vector<kColumns + 1>& gradient, Floats d_depth) const {
    const Vector<3> turning = to_sphere_backward(hit.peak);
    Ray d_ray{{}, {-gradient[0], -gradient[1], -gradient[2]}, true};
    for (int k = 0; k < 3; ++k) d_ray.direction[k] = hit.depth * d_ray.origin[k] - d_depth * hit.inverse * turning[k];
    return d_ray;
  }

 private:
  template <typename Other>
  static JAXGS_INLINE Number fused_dot(const Vector<3, Number>& a, const Vector<3, Other>& b) {
    return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]));
  }

  static JAXGS_INLINE Vector<3, Number> fused_cross(const Vector<3, Number>& a, const Vector<3, Number>& b) {
    return {fma(a[1], b[2], -(a[2] * b[1])), fma(a[2], b[0], -(a[0] * b[2])), fma(a[0], b[1], -(a[1] * b[0]))};
  }

  template <typename RayNumber>
  JAXGS_INLINE Vector<3, Number> offset_of(const RayOf<RayNumber>& ray) const {
    Vector<3, Number> offset;
    for (int k = 0; k < 3; ++k) offset[k] = ray.has_origin ? ray.origin[k] - centre[k] : -centre[k];
    return offset;
  }

  template <typename Other>
  JAXGS_INLINE Vector<3, Number> to_sphere(const Vector<3, Other>& vector) const {
    return {fused_dot(rows[0], vector), fused_dot(rows[1], vector), fused_dot(rows[2], vector)};
  }

  JAXGS_INLINE Vector<3> to_sphere_backward(const Vector<3>& gradient) const {
    Vector<3> d_vector;
    for (int k = 0; k < 3; ++k) d_vector[k] = dot(gradient, Vector<3>{rows[0][k], rows[1][k], rows[2][k]});
    return d_vector;
  }
};
using RayGaussian = RayGaussianOf<Floats>;

// Such a Gaussian before a camera.
template <typename Number>
struct SeenEllipsoid {
  bool in_pixels;  // whether the frame of the columns is multiplied by K
  Vector<3, Number> point, scales, inverse_scales;
  Mask resolved[3];           // false where a scale was raised to the rounding of a position
  Vector<3, Number> seen[3];  // the rows of A in the camera's frame
  Vector<3, Number> centre, rows[3];

  template <typename Scalar>
  JAXGS_INLINE SeenEllipsoid(const CameraOf<Scalar>& camera, const ShapeOf<Number>& shape)
      : in_pixels(camera.model == Model::kPinhole && camera.distortion_terms == 0 && !camera.rolling),
        point(camera.from_world(shape.mean)),
        centre(point) {
    constexpr float kEpsilon = 1.1920929e-7F;
    const auto& to_world = camera.inverse_linear;
    const Vector<3> own = values_of(shape.scales), at = values_of(point);
    Floats size = max(max(own[0], own[1]), own[2]);
    for (int k = 0; k < 3; ++k) {
      size +=
          abs(value_of(to_world[k][0]) * at[0] + value_of(to_world[k][1]) * at[1] + value_of(to_world[k][2]) * at[2]);
    }
    JAXGS_UNROLL
    for (int a = 0; a < 3; ++a) {
      resolved[a] = own[a] >= kEpsilon * size;
      scales[a] = select(resolved[a], shape.scales[a], as<Number>(kEpsilon * size));
      inverse_scales[a] = 1 / scales[a];
      for (int j = 0; j < 3; ++j) {
        const Vector<3, Scalar> column = {to_world[0][j], to_world[1][j], to_world[2][j]};
        rows[a][j] = seen[a][j] = dot(shape.axes[a], column) * inverse_scales[a];
      }
      if (!in_pixels) continue;
      for (int i = 0; i < 2; ++i) {
        rows[a][i] = camera.inverse_focal[0][i] * seen[a][0] + camera.inverse_focal[1][i] * seen[a][1];
        rows[a][2] -= camera.principal[i] * rows[a][i];
      }
    }
    for (int i = 0; i < 2 && in_pixels; ++i) {
      centre[i] = camera.times_focal(i, point[0], point[1]) + camera.principal[i] * point[2];
    }
  }
};

// The depth of a centre, as `_depth` in ray_gaussian.py.
JAXGS_INLINE Floats ordering_depth(const Camera& camera, Vector<3> point) {
  if constexpr (JAXGS_MAY_ROLL) {
    if (camera.rolling) {
      const Lens<Floats> lens = rolling_lens(camera, point);
      const Floats time = (lens.unsound == 0) & is_finite(lens.time) ? lens.time : all(0.5F);
      point = Turn<float, Floats>(camera.motion, time).seen(point);
    }
  }
  return camera.model == Model::kFisheye || camera.model == Model::kEquirect ? sqrt(dot(point, point)) : point[2];
}

// Fills in all that has no derivative.
JAXGS_INLINE void find_bounds(const Camera& camera, const Shape& shape, const SeenEllipsoid<Floats>& ellipsoid,
                              float alpha_min, Projected<RayGaussian::kColumns>& projected) {
  const Floats depth = projected.depth = ordering_depth(camera, ellipsoid.point);
  Floats sharpness{};
  for (int a = 0; a < 3; ++a) sharpness += dot(ellipsoid.rows[a], ellipsoid.rows[a]);
  Mask kept = (depth > camera.near) & (depth < camera.far) & (shape.opacity > alpha_min) & shape.sound;
  kept &= is_finite(sharpness) & is_finite(dot(shape.scales, shape.scales));
  for (int k = 0; k < 3; ++k) kept &= is_finite(ellipsoid.centre[k]);
  projected.kept = kept;
  if (!any(kept)) return;

  const Floats reach_squared = reach_squared_of(shape.opacity, alpha_min), reach = sqrt(reach_squared);
  Vector<3> semi_axes[3];
  for (int a = 0; a < 3; ++a) {
    semi_axes[a] = camera.turned(shape.axes[a]);
    for (int j = 0; j < 3; ++j) semi_axes[a][j] *= reach * ellipsoid.scales[a];
  }
  const Outline outline = outline_of(camera, ellipsoid.point, semi_axes, kept);
  const Spread<2>& spread = outline.spread;
  const Floats falloff = -0.5F * kLog2E * reach_squared / (spread[0][0] * spread[1][1] - spread[0][1] * spread[0][1]);
  for (int i = 0; i < 2; ++i) {
    projected.bounds[i] = only(outline.bounded, outline.centre[i]);
    projected.bounds[4 - 2 * i] = only(outline.bounded, falloff * spread[i][i]);
    projected.radii[i] = outline.bounded ? sqrt(spread[i][i]) : infinity();
  }
  projected.bounds[3] = only(outline.bounded, -2 * falloff * spread[0][1]);
  projected.kept &= outline.missed == 0;
}

// On dual numbers it gives only the columns.
template <typename Scalar, typename Number>
JAXGS_INLINE Projected<RayGaussian::kColumns, Number> project(const RayGaussian& /*primitive*/,
                                                              const CameraOf<Scalar>& camera,
                                                              const ShapeOf<Number>& shape, bool /*antialias*/,
                                                              [[maybe_unused]] float alpha_min) {
  const SeenEllipsoid<Number> ellipsoid(camera, shape);
  Projected<RayGaussian::kColumns, Number> projected{};
  for (int k = 0; k < 3; ++k) {
    projected.splat[k] = ellipsoid.centre[k];
    for (int a = 0; a < 3; ++a) projected.splat[3 + 3 * a + k] = ellipsoid.rows[a][k];
  }
  projected.splat[RayGaussian::kColumns - 1] = log(shape.opacity) * kLog2E;
  if constexpr (sizeof(Number) == sizeof(Floats)) find_bounds(camera, shape, ellipsoid, alpha_min, projected);
  return projected;
}

// A row r that is multiplied by M⁻¹ gives M the gradient −(r M⁻¹) ⊗ d_r. That serves both K and the view matrix.
template <typename Moved>
JAXGS_INLINE ShapeGradient project_backward(const RayGaussian& /*primitive*/, const Camera& camera,
                                            const Moved& /*moved*/, const Shape& shape, bool /*antialias*/,
                                            const Vector<RayGaussian::kColumns>& d_splat, Floats /*d_depth*/, Mask kept,
                                            CameraGradient* d_camera) {
  const SeenEllipsoid<Floats> ellipsoid(camera, shape);
  const RayGaussian d = RayGaussian::from([&](int column) { return d_splat[column]; });
  const auto add_to_intrinsics = [&](const Vector<3>& left, const Vector<3>& right, float sign) JAXGS_LAMBDA {
    if (d_camera == nullptr) return;
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 3; ++j) d_camera->add_intrinsics(i, j, kept, sign * left[i] * right[j]);
    }
  };

  ShapeGradient d_shape{};
  JAXGS_UNROLL
  for (int a = 0; a < 3; ++a) {
    Vector<3> d_seen = d.rows[a], d_world;
    if (ellipsoid.in_pixels) {
      const Floats x = d_seen[0] - camera.principal[0] * d_seen[2], y = d_seen[1] - camera.principal[1] * d_seen[2];
      for (int j = 0; j < 2; ++j) d_seen[j] = camera.inverse_focal[j][0] * x + camera.inverse_focal[j][1] * y;
      add_to_intrinsics(ellipsoid.rows[a], d_seen, -1);
    }
    for (int k = 0; k < 3; ++k) {
      const float* row = camera.inverse_linear[k];
      d_world[k] = row[0] * d_seen[0] + row[1] * d_seen[1] + row[2] * d_seen[2];
      d_shape.axes[a][k] = d_world[k] * ellipsoid.inverse_scales[a];
      if (d_camera == nullptr) continue;
      for (int j = 0; j < 3; ++j) d_camera->add_viewmat(j, k, kept, -ellipsoid.seen[a][j] * d_world[k]);
    }
    d_shape.log_scales[a] = only(ellipsoid.resolved[a], -dot(d_shape.axes[a], shape.axes[a]));
  }
  Vector<3> d_point = d.centre;
  if (ellipsoid.in_pixels) {
    for (int j = 0; j < 2; ++j) d_point[j] = camera.focal[0][j] * d.centre[0] + camera.focal[1][j] * d.centre[1];
    d_point[2] += camera.principal[0] * d.centre[0] + camera.principal[1] * d.centre[1];
    add_to_intrinsics(d.centre, ellipsoid.point, 1);
  }
  d_shape.mean = from_world_backward(camera, shape.mean, d_point, kept, d_camera);
  d_shape.log_opacity = d.log2_opacity * kLog2E;
  return d_shape;
}

}  // namespace jaxgs

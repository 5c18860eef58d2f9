// A surfel: its alpha, its projection and their gradients. The formulas and their reasons are in surfel.py.
#pragma once

#include "gaussian.h"
#include "splatting/projection_backward.h"

namespace jaxgs {

// One surfel on the screen in all lanes.
template <typename Number>
struct SurfelOf {
  static constexpr int kColumns = 11, kPosition = 2;
  static constexpr bool kHasBounds = true;

  template <typename Other>
  using On = SurfelOf<Other>;

  Number x, y, ux, uy, vx, vy, wx, wy, determinant, sharpness, log2_opacity;

  struct DiscHit : HitOf<Number> {
    Mask on_disc;  // elsewhere the filter gives the alpha
    Number u, v, inverse_w;
  };

  template <typename Column>
  static JAXGS_INLINE SurfelOf from(const Column& column) {
    return {column(0), column(1), column(2), column(3), column(4), column(5),
            column(6), column(7), column(8), column(9), column(10)};
  }

  // The backward pass must round as the forward pass did, so the order of operations is fixed.
  template <typename RayNumber>
  JAXGS_INLINE DiscHit hit(const RayOf<RayNumber>& ray, Number depth, float near) const {
    const Number dx = ray.direction[0] - x, dy = ray.direction[1] - y;
    const Number inverse_w = 1 / fma(wx, dx, fma(wy, dy, determinant));
    const Number u = fma(ux, dx, uy * dy) * inverse_w, v = fma(vx, dx, vy * dy) * inverse_w;
    const Number squared = fma(u, u, v * v), filtered = sharpness * fma(dx, dx, dy * dy);
    const Number z = determinant * inverse_w * depth;
    const Mask on_disc = (squared <= filtered) & (z > near);
    const Number exponent = fma(select(on_disc, squared, filtered), all(-0.5F * kLog2E), log2_opacity);
    return {
        {exponent, select(on_disc, z, depth)}, on_disc, only(on_disc, u), only(on_disc, v), only(on_disc, inverse_w)};
  }

  JAXGS_INLINE Vector<kColumns + 1> terms(const DiscHit& hit, const Ray& ray, Floats depth, Floats d_exponent,
                                          Floats d_depth, bool /*uses_depth*/) const {
    const Floats dx = ray.direction[0] - x, dy = ray.direction[1] - y;
    const Floats by_radius = -kLog2E * d_exponent, by_filter = hit.on_disc ? Floats{} : by_radius * sharpness;
    const Floats d_u = by_radius * hit.inverse_w * hit.u, d_v = by_radius * hit.inverse_w * hit.v;
    const Floats by_depth = d_depth * hit.inverse_w, d_w = -(d_u * hit.u + d_v * hit.v + by_depth * hit.depth);
    return {-(d_u * ux + d_v * vx + d_w * wx + by_filter * dx),
            -(d_u * uy + d_v * vy + d_w * wy + by_filter * dy),
            d_u * dx,
            d_u * dy,
            d_v * dx,
            d_v * dy,
            d_w * dx,
            d_w * dy,
            d_w + by_depth * depth,
            Floats{},
            d_exponent,
            hit.on_disc ? by_depth * determinant : d_depth};
  }

  JAXGS_INLINE Vector<kColumns + 1> gradient(const Vector<kColumns + 1>& terms) const { return terms; }

  JAXGS_INLINE Ray ray_gradient(const DiscHit& /*hit*/, const Vector<kColumns + 1>& gradient,
                                Floats /*d_depth*/) const {
    return against_centre(gradient);
  }
};
using Surfel = SurfelOf<Floats>;

// The variance of the filter, in pixels².
JAXGS_INLINE float filter_variance(float blur) { return blur / 0.6F; }

// A surfel in front of a pinhole camera.
template <typename Number>
struct Disc {
  Vector<3, Number> point;
  Number inverse_z, slopes[2], lengths[2];  // a length is a scale over the depth
  Vector<3, Number> axes[2];                // in the camera's frame, with those lengths; their z is g
  Number flat[2][2];                        // each axis as it is seen at a focal length of 1
  Number m[2][2];                           // its columns are the same in pixels

  template <typename Scalar>
  JAXGS_INLINE Disc(const CameraOf<Scalar>& camera, const ShapeOf<Number>& shape)
      : point(camera.from_world(shape.mean)), inverse_z(1 / point[2]) {
    for (int i = 0; i < 2; ++i) slopes[i] = point[i] * inverse_z, lengths[i] = shape.scales[i] * inverse_z;
    for (int a = 0; a < 2; ++a) {
      axes[a] = camera.turned(shape.axes[a]);
      for (int j = 0; j < 3; ++j) axes[a][j] *= lengths[a];
      for (int i = 0; i < 2; ++i) flat[a][i] = axes[a][i] - slopes[i] * axes[a][2];
      for (int i = 0; i < 2; ++i) m[i][a] = camera.times_focal(i, flat[a][0], flat[a][1]);
    }
  }

  // These two are for culling and bounds, which have no derivatives.
  JAXGS_INLINE Floats tilt(int a) const { return value_of(axes[a][2]); }
  JAXGS_INLINE Vector<2> row(int i) const { return {value_of(m[i][0]), value_of(m[i][1])}; }
};

template <typename Number>
JAXGS_INLINE void find_bounds(const Disc<Number>& disc, Floats reach_squared, float variance,
                              Projected<Surfel::kColumns, Number>& projected) {
  constexpr float kClear = 0.01F, kSlack = 1.01F, kThinnest = 1e-4F;
  const Floats clear = 1 - reach_squared * (disc.tilt(0) * disc.tilt(0) + disc.tilt(1) * disc.tilt(1));
  const Floats factor = reach_squared / clear, circle = kSlack * variance * reach_squared;
  Vector<2> offset;
  for (int i = 0; i < 2; ++i) offset[i] = -factor * dot(disc.row(i), Vector<2>{disc.tilt(0), disc.tilt(1)});
  const auto extent = [&](int i, int j) {
    return kSlack * (factor * dot(disc.row(i), disc.row(j)) + offset[i] * offset[j]);
  };
  const Floats padding = circle + 2 * sqrt(circle * dot(offset, offset)) + kThinnest * (extent(0, 0) + extent(1, 1));
  const Floats along[2] = {extent(0, 0) + padding, extent(1, 1) + padding}, xy = extent(0, 1);
  const Floats determinant = along[0] * along[1] - xy * xy, falloff = -0.5F * kLog2E * reach_squared / determinant;
  const Mask bounded = (clear > kClear) & (determinant > 0) & is_finite(determinant);
  for (int i = 0; i < 2; ++i) {
    projected.bounds[i] = value_of(projected.splat[i]) + only(bounded, offset[i]);
    projected.bounds[4 - 2 * i] = only(bounded, falloff * along[i]);
    projected.radii[i] = bounded ? abs(offset[i]) + sqrt(along[i]) : infinity();
  }
  projected.bounds[3] = only(bounded, -2 * falloff * xy);
}

template <typename Scalar, typename Number>
JAXGS_INLINE Projected<Surfel::kColumns, Number> project(const Surfel& /*primitive*/, const CameraOf<Scalar>& camera,
                                                         const ShapeOf<Number>& shape, bool /*antialias*/,
                                                         float alpha_min) {
  const Disc<Number> disc(camera, shape);
  const Number opacity = shape.opacity, depth = disc.point[2];
  const Floats reach_squared = reach_squared_of(value_of(opacity), alpha_min);
  const Vector<3, Number> normal = cross(disc.axes[0], disc.axes[1]);
  const auto& focal = camera.focal;
  const float variance = filter_variance(camera.blur);
  const Vector<Surfel::kColumns, Number> splat = {
      camera.times_focal(0, disc.slopes[0], disc.slopes[1]) + camera.principal[0],
      camera.times_focal(1, disc.slopes[0], disc.slopes[1]) + camera.principal[1],
      disc.m[1][1],
      -disc.m[0][1],
      -disc.m[1][0],
      disc.m[0][0],
      focal[1][1] * normal[0] - focal[1][0] * normal[1],
      focal[0][0] * normal[1] - focal[0][1] * normal[0],
      camera.focal_determinant() * (normal[0] * disc.slopes[0] + normal[1] * disc.slopes[1] + normal[2]),
      as<Number>(1 / variance),
      log(opacity) * kLog2E};

  Mask kept = (depth > camera.near) & (depth < camera.far) & (opacity > alpha_min) & shape.sound;
  for (int i = 0; i < Surfel::kColumns - 1; ++i) kept &= is_finite(splat[i]);
  for (int i = 0; i < 2; ++i) {
    const auto reaches = [&](Floats inside, float sign) {
      const Vector<2> slope = {inside * disc.tilt(0) + sign * disc.row(i)[0],
                               inside * disc.tilt(1) + sign * disc.row(i)[1]};
      return inside + sqrt(reach_squared * max(dot(slope, slope), all(variance))) > 0;
    };
    kept &= reaches(value_of(splat[i]), 1) & reaches(camera.size[i] - value_of(splat[i]), -1);
  }
  Projected<Surfel::kColumns, Number> projected{kept, splat, depth, {}, {}};
  find_bounds(disc, reach_squared, variance, projected);
  return projected;
}

template <typename Moved>
JAXGS_INLINE ShapeGradient project_backward(const Surfel& /*primitive*/, const Camera& camera, const Moved& /*moved*/,
                                            const Shape& shape, bool /*antialias*/,
                                            const Vector<Surfel::kColumns>& d_splat, Floats d_depth, Mask kept,
                                            CameraGradient* d_camera) {
  const Disc<Floats> disc(camera, shape);
  const Surfel d = Surfel::from([&](int column) { return d_splat[column]; });
  const auto& focal = camera.focal;
  const Floats d_facing = camera.focal_determinant() * d.determinant;
  const Vector<2> d_columns[2] = {{d.vy, -d.vx}, {-d.uy, d.ux}};  // of m
  const Vector<3> normal = cross(disc.axes[0], disc.axes[1]);
  const Vector<3> d_normal = {focal[1][1] * d.wx - focal[0][1] * d.wy + d_facing * disc.slopes[0],
                              focal[0][0] * d.wy - focal[1][0] * d.wx + d_facing * disc.slopes[1], d_facing};
  if (d_camera != nullptr) {
    const Floats d_area = d.determinant * (normal[0] * disc.slopes[0] + normal[1] * disc.slopes[1] + normal[2]);
    d_camera->add_intrinsics(0, 0, kept, d_area * focal[1][1] + d.wy * normal[1]);
    d_camera->add_intrinsics(0, 1, kept, -(d_area * focal[1][0] + d.wy * normal[0]));
    d_camera->add_intrinsics(1, 0, kept, -(d_area * focal[0][1] + d.wx * normal[1]));
    d_camera->add_intrinsics(1, 1, kept, d_area * focal[0][0] + d.wx * normal[0]);
  }
  Vector<3> d_axes[2] = {cross(disc.axes[1], d_normal), cross(d_normal, disc.axes[0])};
  Vector<2> d_slopes = to_pixels_backward(camera, {disc.slopes[0], disc.slopes[1]}, {d.x, d.y}, kept, d_camera);
  for (int i = 0; i < 2; ++i) d_slopes[i] += d_facing * normal[i];

  ShapeGradient d_shape{};
  JAXGS_UNROLL
  for (int a = 0; a < 2; ++a) {
    const Vector<2> d_flat =
        times_focal_backward(camera, {disc.flat[a][0], disc.flat[a][1]}, d_columns[a], kept, d_camera);
    for (int i = 0; i < 2; ++i) {
      d_axes[a][i] += d_flat[i];
      d_axes[a][2] -= d_flat[i] * disc.slopes[i];
      d_slopes[i] -= d_flat[i] * disc.tilt(a);
    }
    d_shape.log_scales[a] = dot(d_axes[a], disc.axes[a]);
    for (int j = 0; j < 3; ++j) d_axes[a][j] *= disc.lengths[a];
    d_shape.axes[a] = turned_backward(camera, shape.axes[a], d_axes[a], kept, d_camera);
  }
  const Floats shrinking =
      d_slopes[0] * disc.slopes[0] + d_slopes[1] * disc.slopes[1] + d_shape.log_scales[0] + d_shape.log_scales[1];
  const Vector<3> d_point = {d_slopes[0] * disc.inverse_z, d_slopes[1] * disc.inverse_z,
                             d_depth - shrinking * disc.inverse_z};
  d_shape.mean = from_world_backward(camera, shape.mean, d_point, kept, d_camera);
  d_shape.log_opacity = d.log2_opacity * kLog2E;
  return d_shape;
}

}  // namespace jaxgs

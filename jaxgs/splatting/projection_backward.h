// The projection's gradients. It projects again, and then goes through the same steps in reverse.
#pragma once

#include "projection.h"

namespace jaxgs {

// Each lane's share of the camera's gradient, laid out as the first rows of its matrices.
struct CameraGradient {
  Floats viewmat[3][4] = {}, intrinsics[2][3] = {};
};

// Which gradients the caller asked for.
struct Wanted {
  bool means, quats, log_scales, opacity_logits, sh, camera;

  constexpr bool needs_geometry() const { return means || quats || log_scales || opacity_logits || camera; }
  constexpr bool needs_direction(int degree) const { return degree > 0 && (means || camera); }
  constexpr bool needs_shading(int degree) const { return sh || needs_direction(degree); }
};

// Returns the gradient of the mean through the view direction. If the gradient of the `stored` coefficients is wanted,
// it replaces them.
JAXGS_INLINE Vector<3> shade_backward(const Camera& camera, const Harmonics& harmonics, const Vector<3>& mean,
                                      Floats* coefficients, int stored, Vector<3> d_color, Mask kept,
                                      const Wanted& wanted, CameraGradient& d_camera) {
  const Unit<3> ray = camera.view_direction(mean);
  const Vector<3> color = unclamped_color(harmonics, ray.direction, coefficients);
  constexpr float kBlack = -3e-4F;  // as `_BLACK` in plain_projector.py
  for (int c = 0; c < 3; ++c) d_color[c] = only(color[c] >= kBlack, d_color[c]);

  Vector<3> d_direction{};
  if (wanted.needs_direction(harmonics.degree)) {
    harmonics.each(variables(ray.direction), [&](long k, const Dual<3>& harmonic) {
      const Floats* three = coefficients + 3 * k;
      const Floats d_harmonic = dot(d_color, Vector<3>{three[0], three[1], three[2]});
      for (int i = 0; i < 3; ++i) d_direction[i] += d_harmonic * harmonic.by[i];
    });
  }
  if (wanted.sh) {
    harmonics.each(ray.direction, [&](long k, Floats harmonic) {
      for (int c = 0; c < 3; ++c) coefficients[3 * k + c] = harmonic * d_color[c];
    });
    for (int i = 3 * harmonics.count; i < stored; ++i) coefficients[i] = Floats{};
  }
  if (!wanted.needs_direction(harmonics.degree)) return {};

  // With the view matrix's parts W and t, the ray is the mean − p for the position p = −W⁻¹ t. Its change is then
  // W⁻¹ (dW p + dt). An ortho camera's ray is r = W⁻¹ (0, 0, 1), whose change is −W⁻¹ dW r.
  const bool ortho = camera.model == Model::kOrtho;
  Vector<3> d_ray = ray.backward(d_direction);
  for (int k = 0; k < 3; ++k) d_ray[k] = only(kept, d_ray[k]);
  for (int j = 0; j < 3; ++j) {
    Floats d_row{};
    for (int k = 0; k < 3; ++k) d_row += camera.inverse_linear[k][j] * d_ray[k];
    for (int k = 0; k < 3; ++k) {
      d_camera.viewmat[j][k] += (ortho ? -camera.inverse_linear[k][2] : camera.position[k]) * d_row;
    }
    if (!ortho) d_camera.viewmat[j][3] += d_row;
  }
  return ortho ? Vector<3>{} : d_ray;
}

// The rows of factor · adj(M Mᵀ) M.
JAXGS_INLINE Vector<2, Vector<3>> times_adjugate(const Footprint& footprint, Floats factor) {
  const Vector<3> normal = {factor * footprint.normal[0], factor * footprint.normal[1], factor * footprint.normal[2]};
  return {cross(footprint.v, normal), cross(normal, footprint.u)};
}

// The gradients of u and v, by the formulas of `_conic_and_fade_jvp` in projection.py. `d_fade` is that of the
// logarithm of the antialiasing factor.
JAXGS_INLINE Vector<2, Vector<3>> conic_backward(const Footprint& footprint, const Vector<3>& d_conic,
                                                 const Floats* d_fade) {
  const Vector<3>&u = footprint.u, &v = footprint.v, &conic = footprint.conic;
  const Vector<2, Vector<3>> solved = times_adjugate(footprint, footprint.inverse);
  Vector<2, Vector<3>> d_rows{};  // the gradient, until it is multiplied by the conic
  if (d_fade != nullptr) d_rows = times_adjugate(footprint, kBlur * *d_fade / footprint.sharp);
  for (int a = 0; a < 3; ++a) {
    const Floats p = solved[0][a] + kBlur * footprint.inverse * u[a],
                 q = solved[1][a] + kBlur * footprint.inverse * v[a];
    const Floats x = d_rows[0][a] - (2 * d_conic[0] * p + d_conic[1] * q);
    const Floats y = d_rows[1][a] - (d_conic[1] * p + 2 * d_conic[2] * q);
    d_rows[0][a] = conic[0] * x + conic[1] * y, d_rows[1][a] = conic[1] * x + conic[2] * y;
  }
  return d_rows;
}

// Adds to the gradient of row i of K, from those of the centre's coordinate i and of that row of J, both in pixels.
JAXGS_INLINE void intrinsics_backward(const Camera& camera, const Lens<Dual<3>>& lens, int i, Floats d_centre,
                                      const Vector<3>& d_row, Mask kept, CameraGradient& d_camera) {
  // A pinhole's row ends in −(pixel − principal point) / z, and past the margin that pixel is fixed.
  const bool pinhole = camera.model == Model::kPinhole;
  const Floats inverse_z = lens.jacobian[0][0].value;
  for (int m = 0; m < 2; ++m) {
    const Floats normalized = lens.normalized[m].value;
    const Vector<3> row = {lens.jacobian[m][0].value, lens.jacobian[m][1].value,
                           pinhole ? only(lens.clamped[i] == 0, -inverse_z * normalized) : lens.jacobian[m][2].value};
    d_camera.intrinsics[i][m] += only(kept, d_centre * normalized + dot(d_row, row));
  }
  d_camera.intrinsics[i][2] += only(kept, d_centre + only(lens.clamped[i], d_row[2] * inverse_z));
}

// Adds to the gradient of the point what comes through the lens: from the centre, and from the rows of J W.
JAXGS_INLINE void lens_backward(const Camera& camera, const Lens<Dual<3>>& lens, const Footprint& footprint,
                                const Vector<2>& d_centre, const Vector<3> (&d_turned)[2], Mask kept,
                                Vector<3>& d_point, CameraGradient& d_camera) {
  Vector<3> d_jacobian[2] = {};
  for (int j = 0; j < 3; ++j) {
    for (int k = 0; k < 3; ++k) {
      for (int i = 0; i < 2; ++i) d_jacobian[i][j] += camera.linear[j][k] * d_turned[i][k];
      d_camera.viewmat[j][k] +=
          only(kept, footprint.jacobian[0][j] * d_turned[0][k] + footprint.jacobian[1][j] * d_turned[1][k]);
    }
  }
  JAXGS_UNROLL
  for (int i = 0; i < 2; ++i) {
    intrinsics_backward(camera, lens, i, d_centre[i], d_jacobian[i], kept, d_camera);
    const auto through_focal = [&](const Dual<3>& entry, Floats d_x, Floats d_y) {
      const Floats d_entry = camera.focal[0][i] * d_x + camera.focal[1][i] * d_y;
      for (int k = 0; k < 3; ++k) d_point[k] += d_entry * entry.by[k];
    };
    through_focal(lens.normalized[i], d_centre[0], d_centre[1]);
    for (int j = 0; j < 3; ++j) through_focal(lens.jacobian[i][j], d_jacobian[0][j], d_jacobian[1][j]);
  }
}

// The gradient of a Gaussian, which means something only where `kept` holds. `d_mean` is what came through its colour.
// `d_camera` is right only for a simple camera.
JAXGS_INLINE Gaussian project_backward(const Camera& camera, const Gaussian& gaussian, bool antialias,
                                       const Vector<kSplat>& d_splat, Floats d_depth, Vector<3> d_mean, Mask kept,
                                       CameraGradient& d_camera) {
  const Lens<Dual<3>> lens = through_lens(camera, variables(camera.from_world(gaussian.mean)));
  const Footprint footprint(camera, gaussian, lens);
  const Floats d_log_opacity = d_splat[5] * kLog2E;

  Vector<3> d_conic, d_log_scales, d_axes[3] = {}, d_rows[2] = {};
  for (int i = 0; i < 3; ++i) d_conic[i] = conic_to_exponent(i) * d_splat[2 + i];
  const auto d_m = conic_backward(footprint, d_conic, antialias ? &d_log_opacity : nullptr);
  for (int a = 0; a < 3; ++a) {
    d_log_scales[a] = d_m[0][a] * footprint.u[a] + d_m[1][a] * footprint.v[a];
    for (int i = 0; i < 2; ++i) {
      const Floats d_product = d_m[i][a] * footprint.scales[a];
      for (int k = 0; k < 3; ++k) {
        d_rows[i][k] += d_product * footprint.axes[a][k];
        d_axes[a][k] += d_product * footprint.turned[i][k];
      }
    }
  }

  Vector<3> d_point = {d_depth * lens.depth.by[0], d_depth * lens.depth.by[1], d_depth * lens.depth.by[2]};
  lens_backward(camera, lens, footprint, {d_splat[0], d_splat[1]}, d_rows, kept, d_point, d_camera);
  for (int j = 0; j < 3; ++j) {
    d_camera.viewmat[j][3] += only(kept, d_point[j]);
    for (int k = 0; k < 3; ++k) {
      d_mean[k] += camera.linear[j][k] * d_point[j];
      d_camera.viewmat[j][k] += only(kept, d_point[j] * gaussian.mean[k]);
    }
  }
  return {d_mean, footprint.quat.backward(rotation_backward(footprint.quat.direction, d_axes)), d_log_scales,
          d_log_opacity * sigmoid(-gaussian.opacity_logit)};
}

}  // namespace jaxgs

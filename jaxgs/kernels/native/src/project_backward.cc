// The projection's gradients. It projects again, and then goes through the same steps in reverse.
#include <vector>

#include "kernels.h"
#include "parallel.h"
#include "project.h"

namespace jaxgs {
namespace {

struct Adjoint {
  const float *radii, *of_splats, *of_colors, *of_depths;
  float *of_means, *of_quats, *of_log_scales, *of_opacity_logits, *of_sh;
};

// Each lane's share of the camera's gradient, laid out as the first rows of its matrices.
struct CameraGradient {
  Floats viewmat[3][4] = {}, intrinsics[2][3] = {};
};

// Writes the gradient of the coefficients, and returns that of the mean through the view direction.
JAXGS_INLINE Vector<3> unshade(const Scene& scene, const Rows& rows, const Adjoint& job, const Vector<3>& mean,
                               Mask kept, CameraGradient& of_camera) {
  const Unit<3> ray = scene.view_direction(mean);
  const auto variable = [&](int k) { return Dual::variable(ray.direction[k], k); };
  Floats coefficients[3 * kMaxHarmonics];
  Dual basis[kMaxHarmonics];
  rows.read(scene.sh.data, scene.sh_width, coefficients);
  scene.harmonics.at<Dual>({variable(0), variable(1), variable(2)}, basis);

  const Vector<3> color = scene.color(basis, coefficients);
  Vector<3> of_color = rows.read<3>(job.of_colors), of_direction{};
  // At exactly 0 half of the gradient passes, as through jnp.maximum.
  for (int c = 0; c < 3; ++c) of_color[c] = color[c] > 0 ? of_color[c] : only(color[c] == 0, 0.5F * of_color[c]);
  for (Index k = 0; k < scene.harmonics.count; ++k) {
    Floats* of_harmonic = coefficients + 3 * k;
    const Floats shade = dot(of_color, Vector<3>{of_harmonic[0], of_harmonic[1], of_harmonic[2]});
    for (int i = 0; i < 3; ++i)
      of_direction[i] += shade * basis[k].by[i], of_harmonic[i] = basis[k].value * of_color[i];
  }
  std::fill(coefficients + Index{3} * scene.harmonics.count, coefficients + scene.sh_width, Floats{});
  rows.write(kept, coefficients, scene.sh_width, job.of_sh);
  if (scene.harmonics.degree == 0) return {};

  const Camera& camera = scene.camera;
  Vector<3> of_ray = ray.pull_back(of_direction);
  for (int k = 0; k < 3; ++k) {
    of_ray[k] = only(kept, of_ray[k]);
    if (camera.model == Model::kOrtho) {
      of_camera.viewmat[2][k] += std::exchange(of_ray[k], Floats{});
      continue;
    }
    for (int j = 0; j < 3; ++j) {  // the ray is the mean + Rᵀt
      of_camera.viewmat[j][k] += camera.translation[j] * of_ray[k];
      of_camera.viewmat[j][3] += camera.rotation[j][k] * of_ray[k];
    }
  }
  return of_ray;
}

// The gradients of u and v. `of_fade` is that of the logarithm of the antialiasing factor.
JAXGS_INLINE std::array<Vector<3>, 2> unspread(const Footprint& footprint, const Vector<3>& of_conic,
                                               const Floats* of_fade) {
  Floats of_determinant = -footprint.inverse * dot(of_conic, footprint.conic), of_sharp = of_determinant;
  if (of_fade != nullptr) {
    of_determinant -= 0.5F * *of_fade * footprint.inverse;
    of_sharp = of_determinant + 0.5F * *of_fade / footprint.sharp;
  }
  const Floats of_xx = of_conic[2] * footprint.inverse + kBlur * of_determinant;
  const Floats of_yy = of_conic[0] * footprint.inverse + kBlur * of_determinant;
  const Floats of_xy = -of_conic[1] * footprint.inverse;
  const Vector<3>&u = footprint.u, &v = footprint.v;
  Vector<3> of_normal;
  for (int a = 0; a < 3; ++a) of_normal[a] = 2 * of_sharp * footprint.normal[a];
  Vector<3> of_u = cross(v, of_normal), of_v = cross(of_normal, u);
  for (int a = 0; a < 3; ++a) of_u[a] += 2 * of_xx * u[a] + of_xy * v[a], of_v[a] += 2 * of_yy * v[a] + of_xy * u[a];
  return {of_u, of_v};
}

// The gradient of a unit quaternion, from that of the columns of its matrix.
JAXGS_INLINE Vector<4> unrotate(const Vector<4>& quat, const Vector<3> (&of_axes)[3]) {
  const auto& [w, x, y, z] = quat;
  const auto& [a, b, c] = of_axes;
  const Floats xy = a[1] + b[0], xz = a[2] + c[0], yz = b[2] + c[1];
  const Floats wx = b[2] - c[1], wy = c[0] - a[2], wz = a[1] - b[0];
  return {2 * (x * wx + y * wy + z * wz), 2 * (w * wx + y * xy + z * xz - 2 * x * (b[1] + c[2])),
          2 * (w * wy + x * xy + z * yz - 2 * y * (a[0] + c[2])),
          2 * (w * wz + x * xz + y * yz - 2 * z * (a[0] + b[1]))};
}

// Adds to the gradient of the point what comes through row i of the lens: from the centre, and from that row of
// the focal length times J W.
JAXGS_INLINE void unfocus(const Camera& camera, const Lens<Dual>& lens, const Footprint& footprint, int i,
                          Floats of_centre, const Vector<3>& of_row, Mask kept, Vector<3>& of_point,
                          CameraGradient& of_camera) {
  const float focal = camera.focal[i];
  Floats of_focal = of_centre * lens.normalized[i].value + dot(of_row, footprint.turned[i]), of_principal = of_centre;
  for (int k = 0; k < 3; ++k) of_point[k] += focal * of_centre * lens.normalized[i].by[k];
  for (int j = 0; j < 3; ++j) {
    const Dual& entry = lens.jacobian[i][j];
    const float* turn = camera.rotation[j];
    const Floats of_entry = turn[0] * of_row[0] + turn[1] * of_row[1] + turn[2] * of_row[2];  // over the focal length
    for (int k = 0; k < 3; ++k) {
      of_point[k] += focal * of_entry * entry.by[k];
      of_camera.viewmat[j][k] += only(kept, focal * entry.value * of_row[k]);
    }
    if (j < 2) continue;
    // The edge of the margin is (a number of pixels − principal) / focal.
    of_focal -= only(lens.clamped[i], of_entry * entry.value);
    of_principal += only(lens.clamped[i], of_entry * lens.jacobian[i][i].value);
  }
  of_camera.intrinsics[i][i] += only(kept, of_focal);
  of_camera.intrinsics[i][2] += only(kept, of_principal);
}

void unproject(const Scene& scene, const Rows& rows, const Adjoint& job, CameraGradient& of_camera) {
  const Mask kept = rows.present() & (rows.read<2>(job.radii)[0] > 0);
  if (!any(kept)) {
    rows.clear(3, job.of_means), rows.clear(4, job.of_quats), rows.clear(3, job.of_log_scales);
    rows.clear(1, job.of_opacity_logits), rows.clear(scene.sh_width, job.of_sh);
    return;
  }
  const Camera& camera = scene.camera;
  const Vector<3> mean = rows.read<3>(scene.means), point = scene.camera_space(mean);
  const auto variable = [&](int j) { return Dual::variable(point[j], j); };
  const Lens<Dual> lens = through_lens<Dual>(camera, {variable(0), variable(1), variable(2)});
  const Footprint footprint(scene, rows, lens);

  const Vector<kSplat> of_splat = rows.read<kSplat>(job.of_splats);
  const Floats of_log_opacity = of_splat[5] * kLog2E;
  rows.write(kept, Vector<1>{of_log_opacity * sigmoid(-rows.read<1>(scene.opacity_logits)[0])}, job.of_opacity_logits);

  Vector<3> of_conic, of_log_scales, of_axes[3] = {}, of_rows[2] = {};
  for (int i = 0; i < 3; ++i) of_conic[i] = kConicToExponent[i] * of_splat[2 + i];
  const auto of_m = unspread(footprint, of_conic, scene.antialias ? &of_log_opacity : nullptr);
  for (int a = 0; a < 3; ++a) {
    of_log_scales[a] = of_m[0][a] * footprint.u[a] + of_m[1][a] * footprint.v[a];
    for (int i = 0; i < 2; ++i) {
      const Floats of_product = of_m[i][a] * footprint.scales[a];
      for (int k = 0; k < 3; ++k) {
        of_rows[i][k] += of_product * footprint.axes[a][k];
        of_axes[a][k] += of_product * camera.focal[i] * footprint.turned[i][k];
      }
    }
  }
  rows.write(kept, of_log_scales, job.of_log_scales);
  rows.write(kept, footprint.quat.pull_back(unrotate(footprint.quat.direction, of_axes)), job.of_quats);

  Vector<3> of_point = {Floats{}, Floats{}, rows.read<1>(job.of_depths)[0]};
  for (int i = 0; i < 2; ++i) unfocus(camera, lens, footprint, i, of_splat[i], of_rows[i], kept, of_point, of_camera);
  Vector<3> of_mean = unshade(scene, rows, job, mean, kept, of_camera);
  for (int j = 0; j < 3; ++j) {
    of_camera.viewmat[j][3] += only(kept, of_point[j]);
    for (int k = 0; k < 3; ++k) {
      of_mean[k] += camera.rotation[j][k] * of_point[j];
      of_camera.viewmat[j][k] += only(kept, of_point[j] * mean[k]);
    }
  }
  rows.write(kept, of_mean, job.of_means);
}

// Fills a square matrix with the totals over all tasks and lanes of its first rows, and zeros.
template <std::size_t kRows, std::size_t kColumns>
void add_up(const std::vector<CameraGradient>& tasks, Floats (CameraGradient::*shares)[kRows][kColumns],
            float* matrix) {
  std::fill_n(matrix, kColumns * kColumns, 0.0F);
  for (std::size_t at = 0; at < kRows * kColumns; ++at) {
    double total = 0;
    for (const CameraGradient& task : tasks) {
      for (int lane = 0; lane < kLanes; ++lane) total += (task.*shares)[at / kColumns][at % kColumns][lane];
    }
    matrix[at] = static_cast<float>(total);
  }
}

}  // namespace

void project_backward(const Call& call) {
  const Scene scene(call);
  const auto in = [&](std::size_t position) { return call.input<float>(position).data; };
  const auto out = [&](std::size_t position) { return call.output<float>(position).data; };
  const Adjoint job{in(7), in(8), in(9), in(10), out(0), out(1), out(2), out(3), out(4)};
  std::vector<CameraGradient> tasks(divide_up(scene.count, kGaussiansPerTask));
  parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
    CameraGradient of_camera;
    for (Index first = begin; first < end; first += kLanes) unproject(scene, Rows(first, end), job, of_camera);
    tasks[begin / kGaussiansPerTask] = of_camera;
  });
  add_up(tasks, &CameraGradient::viewmat, out(5));
  add_up(tasks, &CameraGradient::intrinsics, out(6));
}

}  // namespace jaxgs

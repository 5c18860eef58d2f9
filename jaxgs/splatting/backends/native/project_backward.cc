// The projection's gradients.
#include "_native/kernels.h"
#include "_native/parallel.h"
#include "project.h"
#include "splatting/projection_backward.h"

namespace jaxgs {
namespace {

struct Adjoint {
  const float *radii, *d_splats, *d_colors, *d_depths;
  float *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh, *d_camera;  // null unless wanted
  CameraSums sums;

  WantedFields wanted() const {
    return {d_means != nullptr,          d_quats != nullptr, d_log_scales != nullptr,
            d_opacity_logits != nullptr, d_sh != nullptr,    d_camera != nullptr};
  }
};

// Writes the gradient of the harmonics, and returns what the colours add to that of the means.
template <int kDegree>
Vector<3> shade_rows_backward(const Scene& scene, const Rows& rows, const Adjoint& job, Mask kept,
                              CameraGradient* d_camera) {
  const WantedFields wanted = job.wanted();
  const Vector<3> d_color = rows.read<3>(job.d_colors);
  if (!any(kept & is_nonzero(d_color))) {
    if (wanted.sh) rows.clear(scene.sh_width, job.d_sh);
    return {};
  }
  Floats coefficients[3 * kMaxHarmonics];
  scene.read_harmonics<kDegree>(rows, scene.sh.data, coefficients);
  const ColorDerivatives color(scene.camera, kHarmonics<kDegree>, rows.read<3>(scene.means), coefficients, kept);
  Vector<3> d_mean{};
  if (wanted.needs_direction(kDegree)) {
    d_mean = view_ray_backward(scene.camera, color.ray_backward(coefficients, d_color), kept, d_camera);
  }
  if (wanted.sh) {
    color.coefficients_backward(d_color, coefficients, static_cast<int>(scene.sh_width));
    scene.write_harmonics<kDegree>(rows, kept, coefficients, job.d_sh);
  }
  return d_mean;
}

// Hidden Gaussians have zero cotangents. If all of these rows have, they are not even read.
template <typename Primitive>
void backward_rows(const Scene& scene, const Rows& rows, const Adjoint& job, decltype(&shade_rows_backward<0>) shade,
                   CameraGradient* d_camera) {
  const WantedFields wanted = job.wanted();
  const Mask kept = rows.present() & (rows.read<2>(job.radii)[0] > 0);
  Vector<3> through_color{};
  if (wanted.needs_shading(scene.degree)) through_color = shade(scene, rows, job, kept, d_camera);
  if (!wanted.needs_geometry()) return;

  const auto d_splat = rows.read<Primitive::kColumns>(job.d_splats);
  const Floats d_depth = rows.read<1>(job.d_depths)[0];
  Gaussian gradient{};
  if (any(kept & (is_nonzero(d_splat) | (d_depth != 0)))) {
    const Gaussian gaussian = scene.read(rows);
    gradient = activate_backward(gaussian, project_backward(Primitive{}, scene.camera, job.sums, activate(gaussian),
                                                            scene.antialias, d_splat, d_depth, kept, d_camera));
  }
  gradient.mean += through_color;
  if (wanted.means) rows.write(kept, gradient.mean, job.d_means);
  if (wanted.quats) rows.write(kept, gradient.quat, job.d_quats);
  if (wanted.log_scales) rows.write(kept, gradient.log_scales, job.d_log_scales);
  if (wanted.opacity_logits) rows.write(kept, Vector<1>{gradient.opacity_logit}, job.d_opacity_logits);
}

}  // namespace

JAXGS_KERNEL(project_backward) {
  const Scene scene(call);
  const auto in = [&](const char* name) { return call.input<float>(name).data; };
  const auto out = [&](const char* name) { return output_if_wanted(call, name); };
  Adjoint job{in("radii"),
              in("d_splats"),
              in("d_colors"),
              in("d_depths"),
              out("d_means"),
              out("d_quats"),
              out("d_log_scales"),
              out("d_opacity_logits"),
              out("d_sh"),
              out("d_camera"),
              CameraSums(call, scene.camera, scene.count)};
  const auto shade = for_degree(scene.degree, [](auto degree) { return &shade_rows_backward<degree>; });
  with_primitive(call, [&](auto primitive) {
    parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
      CameraGradient* d_camera = job.sums.of_task(begin);
      for (Index first = begin; first < end; first += kLanes) {
        backward_rows<decltype(primitive)>(scene, Rows(first, end), job, shade, d_camera);
      }
    });
  });
  job.sums.write();
}

}  // namespace jaxgs

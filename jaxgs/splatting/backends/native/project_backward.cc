// The projection's gradients.
#include <vector>

#include "_native/kernels.h"
#include "_native/parallel.h"
#include "project.h"
#include "splatting/projection_backward.h"

namespace jaxgs {
namespace {

struct Adjoint {
  const float *radii, *d_splats, *d_colors, *d_depths;
  float *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh;  // null unless wanted
  Wanted wanted;
};

template <int kColumns>
void backward_rows(const Scene& scene, const Rows& rows, const Adjoint& job, CameraGradient& d_camera) {
  const Wanted& wanted = job.wanted;
  const Mask kept = rows.present() & (rows.read<2>(job.radii)[0] > 0);
  Gaussian gradient{};
  if (any(kept)) {
    Vector<3> d_mean{};
    if (wanted.needs_shading(scene.harmonics.degree)) {
      Floats coefficients[3 * kMaxHarmonics];
      rows.read(scene.sh.data, scene.sh_width, coefficients);
      d_mean = shade_backward(scene.camera, scene.harmonics, rows.read<3>(scene.means), coefficients,
                              static_cast<int>(scene.sh_width), rows.read<3>(job.d_colors), kept, wanted, d_camera);
      if (wanted.sh) rows.write(kept, coefficients, scene.sh_width, job.d_sh);
    }
    if (wanted.needs_geometry()) {
      gradient = project_backward(scene.camera, scene.read(rows), scene.antialias, rows.read<kColumns>(job.d_splats),
                                  rows.read<1>(job.d_depths)[0], d_mean, kept, d_camera);
    }
  } else if (wanted.sh) {
    rows.clear(scene.sh_width, job.d_sh);
  }
  if (wanted.means) rows.write(kept, gradient.mean, job.d_means);
  if (wanted.quats) rows.write(kept, gradient.quat, job.d_quats);
  if (wanted.log_scales) rows.write(kept, gradient.log_scales, job.d_log_scales);
  if (wanted.opacity_logits) rows.write(kept, Vector<1>{gradient.opacity_logit}, job.d_opacity_logits);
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

JAXGS_KERNEL(project_backward) {
  const Scene scene(call);
  const auto in = [&](const char* name) { return call.input<float>(name).data; };
  const auto has = [&](const char* name) {
    return std::any_of(call.outputs.begin(), call.outputs.end(), [&](const Buffer& each) { return each.name == name; });
  };
  const auto out = [&](const char* name) { return has(name) ? call.output<float>(name).data : nullptr; };
  const Wanted wanted{has("d_means"),          has("d_quats"), has("d_log_scales"),
                      has("d_opacity_logits"), has("d_sh"),    has("d_viewmat")};
  const Adjoint job{in("radii"),    in("d_splats"),      in("d_colors"),          in("d_depths"), out("d_means"),
                    out("d_quats"), out("d_log_scales"), out("d_opacity_logits"), out("d_sh"),    wanted};
  std::vector<CameraGradient> tasks(divide_up(scene.count, kGaussiansPerTask));
  with_primitive(call, [&](auto primitive) {
    parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
      CameraGradient d_camera;
      for (Index first = begin; first < end; first += kLanes) {
        backward_rows<decltype(primitive)::kColumns>(scene, Rows(first, end), job, d_camera);
      }
      tasks[begin / kGaussiansPerTask] = d_camera;
    });
  });
  if (!wanted.camera) return;
  add_up(tasks, &CameraGradient::viewmat, out("d_viewmat"));
  add_up(tasks, &CameraGradient::intrinsics, out("d_intrinsics"));
}

}  // namespace jaxgs

// `project` and `spherical_harmonics` and their gradients, with a Gaussian in each lane.
#include "_native/kernels.h"
#include "splatting/backends/native/project.h"
#include "stages.h"

namespace jaxgs {
namespace {

struct ActivatedScene {
  Array<const float> opacities;
  const float *means, *quats, *scales;
  Camera camera;
  bool antialias;

  explicit ActivatedScene(const Call& call)
      : opacities(call.input<float>("opacities")),
        means(call.input<float>("means").data),
        quats(call.input<float>("quats").data),
        scales(call.input<float>("scales").data),
        camera(read_camera(call)),
        antialias(call.integer("antialias") != 0) {}

  JAXGS_INLINE Activated read(const Rows& rows) const {
    return {rows.read<3>(means), rows.read<4>(quats), rows.read<3>(scales), rows.read<1>(opacities.data)[0]};
  }
};

// Calls run(rows, the first row of their task) for all rows.
template <typename Run>
void for_rows(const Call& call, Index count, const Run& run) {
  parallel_ranges(call, count, kGaussiansPerTask, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += kLanes) run(Rows(first, end), begin);
  });
}

template <int kDegree>
void sum_rows(const Coefficients& from, const Rows& rows, const float* directions, float* sums) {
  Floats coefficients[3 * kMaxHarmonics];
  from.read_harmonics<kDegree>(rows, from.sh.data, coefficients);
  const int stored = static_cast<int>(from.sh_width);
  rows.write(rows.present(), harmonics_along(kHarmonics<kDegree>, rows.read<3>(directions), coefficients, stored),
             sums);
}

struct SumsAdjoint {
  const float *directions, *d_sums;
  float *d_sh, *d_directions;  // null unless wanted
};

template <int kDegree>
void sum_rows_backward(const Coefficients& from, const Rows& rows, const SumsAdjoint& job) {
  const Vector<3> d_sum = rows.read<3>(job.d_sums);
  if (!any(is_nonzero(d_sum))) {
    if (job.d_sh != nullptr) rows.clear(from.sh_width, job.d_sh);
    if (job.d_directions != nullptr) rows.clear(3, job.d_directions);
    return;
  }
  Floats coefficients[3 * kMaxHarmonics];
  from.read_harmonics<kDegree>(rows, from.sh.data, coefficients);
  const int stored = static_cast<int>(from.sh_width);
  const Vector<3> ray = rows.read<3>(job.directions);
  const Mask good = is_good_row(ray, coefficients, stored);
  const ColorDerivatives sum(kHarmonics<kDegree>, ray, good);
  if (job.d_directions != nullptr) rows.write(good, sum.ray_backward(coefficients, d_sum), job.d_directions);
  if (job.d_sh == nullptr) return;
  sum.coefficients_backward(d_sum, coefficients, stored);
  from.write_harmonics<kDegree>(rows, good, coefficients, job.d_sh);
}

}  // namespace

JAXGS_KERNEL(projection_stage_forward) {
  const ActivatedScene scene(call);
  const auto alpha_min = static_cast<float>(call.number("alpha_min"));
  const auto out = [&](const char* name) { return call.output<float>(name).data; };
  float *means = out("screen_means2d"), *conics = out("screen_conics"), *depths = out("screen_depths");
  float *opacities = out("screen_opacities"), *radii = out("screen_radii");
  for_rows(call, scene.opacities.size, [&](const Rows& rows, Index /*begin*/) {
    const auto projected = project(Splat{}, scene.camera, scene.read(rows).shape(), scene.antialias, alpha_min);
    const OnScreen found = OnScreen::from(projected);
    const Mask kept = projected.kept;
    rows.write(kept, found.mean, means), rows.write(kept, found.conic, conics);
    rows.write(kept, Vector<1>{found.depth}, depths), rows.write(kept, Vector<1>{found.opacity}, opacities);
    rows.write(kept, projected.radii, radii);
  });
}

JAXGS_KERNEL(projection_stage_backward) {
  const ActivatedScene scene(call);
  const auto in = [&](const char* name) { return call.input<float>(name).data; };
  const auto out = [&](const char* name) { return output_if_wanted(call, name); };
  const float *radii = in("radii"), *d_centres = in("d_screen_means2d"), *d_conics = in("d_screen_conics");
  const float *d_depths = in("d_screen_depths"), *d_faded = in("d_screen_opacities");
  float *d_means = out("d_means"), *d_quats = out("d_quats");
  float *d_scales = out("d_scales"), *d_opacities = out("d_opacities");
  CameraSums sums(call, scene.camera, scene.opacities.size);
  for_rows(call, scene.opacities.size, [&](const Rows& rows, Index begin) {
    const Mask kept = rows.present() & (rows.read<2>(radii)[0] > 0);
    const OnScreen d{rows.read<2>(d_centres), rows.read<3>(d_conics), rows.read<1>(d_depths)[0],
                     rows.read<1>(d_faded)[0]};
    Activated gradient{};
    if (any(kept & d.is_nonzero())) {
      gradient =
          activated_backward(scene.camera, scene.read(rows), scene.antialias, d, sums, kept, sums.of_task(begin));
    }
    if (d_means != nullptr) rows.write(kept, gradient.mean, d_means);
    if (d_quats != nullptr) rows.write(kept, gradient.quat, d_quats);
    if (d_scales != nullptr) rows.write(kept, gradient.scales, d_scales);
    if (d_opacities != nullptr) rows.write(kept, Vector<1>{gradient.opacity}, d_opacities);
  });
  sums.write();
}

JAXGS_KERNEL(harmonics_stage_forward) {
  const Coefficients from(call);
  const float* directions = call.input<float>("directions").data;
  float* sums = call.output<float>("sums").data;
  const auto run = for_degree(from.degree, [](auto degree) { return &sum_rows<degree>; });
  for_rows(call, from.count, [&](const Rows& rows, Index /*begin*/) { run(from, rows, directions, sums); });
}

JAXGS_KERNEL(harmonics_stage_backward) {
  const Coefficients from(call);
  const SumsAdjoint job{call.input<float>("directions").data, call.input<float>("d_sums").data,
                        output_if_wanted(call, "d_sh"), output_if_wanted(call, "d_directions")};
  const auto run = for_degree(from.degree, [](auto degree) { return &sum_rows_backward<degree>; });
  for_rows(call, from.count, [&](const Rows& rows, Index /*begin*/) { run(from, rows, job); });
}

}  // namespace jaxgs

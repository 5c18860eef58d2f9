// From Gaussians in the world to splats and their colours. A culled Gaussian gets zeros, and a log opacity of −∞.
#include "_native/kernels.h"
#include "_native/parallel.h"
#include "project.h"

namespace jaxgs {
namespace {

struct Projecting {
  Array<const bool> active;  // empty if all are
  float alpha_min;
  float *splats, *colors, *depths, *radii;
  float* bounds;  // null for Gaussians
};

template <typename Primitive>
void project_rows(const Scene& scene, const Rows& rows, const Projecting& job) {
  const Gaussian gaussian = scene.read(rows);
  auto projected = project(Primitive{}, scene.camera, activate(gaussian), scene.antialias, job.alpha_min);
  if (job.active.size > 0) projected.kept &= rows.read<1>(job.active.data)[0] > 0;
  Vector<3> color{};
  if (any(projected.kept)) {
    Floats coefficients[3 * kMaxHarmonics];
    rows.read(scene.sh.data, scene.sh_width, coefficients);
    color = shade(scene.camera, scene.harmonics, gaussian.mean, coefficients, static_cast<int>(scene.sh_width),
                  projected.kept);
  }
  projected.clear_culled();
  rows.write(rows.present(), projected.splat, job.splats), rows.write(rows.present(), color, job.colors);
  rows.write(rows.present(), Vector<1>{projected.depth}, job.depths);
  rows.write(rows.present(), projected.radii, job.radii);
  if constexpr (Primitive::kHasBounds) rows.write(rows.present(), projected.bounds, job.bounds);
}

}  // namespace

JAXGS_KERNEL(project_forward) {
  const Scene scene(call);
  const auto out = [&](const char* name) { return call.output<float>(name).data; };
  with_primitive(call, [&](auto primitive) {
    const Projecting job{call.optional_input<bool>("active"),
                         static_cast<float>(call.number("alpha_min")),
                         out("splats"),
                         out("colors"),
                         out("depths"),
                         out("radii"),
                         decltype(primitive)::kHasBounds ? out("bounds") : nullptr};
    parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
      for (Index at = begin; at < end; at += kLanes) project_rows<decltype(primitive)>(scene, Rows(at, end), job);
    });
  });
}

}  // namespace jaxgs

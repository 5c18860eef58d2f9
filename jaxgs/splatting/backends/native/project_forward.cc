// From Gaussians in the world to splats and their colours. A culled Gaussian gets zeros, and a log opacity of −∞.
#include "_native/kernels.h"
#include "_native/parallel.h"
#include "project.h"

namespace jaxgs {
namespace {

template <int kDegree>
Vector<3> shade_rows(const Scene& scene, const Rows& rows, Mask& kept) {
  Floats coefficients[3 * kMaxHarmonics];
  scene.read_harmonics<kDegree>(rows, scene.sh.data, coefficients);
  const int stored = static_cast<int>(scene.sh_width);
  return shade(scene.camera, kHarmonics<kDegree>, rows.read<3>(scene.means), coefficients, stored, kept);
}

struct Projecting {
  Array<const bool> active;  // empty if all are
  float alpha_min;
  float *splats, *colors, *depths, *radii;
  float* bounds;  // null for Gaussians
  decltype(&shade_rows<0>) shade;
};

template <typename Primitive>
void project_rows(const Scene& scene, const Rows& rows, const Projecting& job) {
  const Gaussian gaussian = scene.read(rows);
  auto projected = project(Primitive{}, scene.camera, activate(gaussian), scene.antialias, job.alpha_min);
  if (job.active.size > 0) projected.kept &= rows.read_flags(job.active.data);
  Vector<3> color{};
  if (any(projected.kept)) {
    Mask kept = projected.kept;  // a copy, so that the rest can stay in registers
    color = job.shade(scene, rows, kept);
    projected.kept = kept;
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
                         decltype(primitive)::kHasBounds ? out("bounds") : nullptr,
                         for_degree(scene.degree, [](auto degree) { return &shade_rows<degree>; })};
    parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
      for (Index at = begin; at < end; at += kLanes) project_rows<decltype(primitive)>(scene, Rows(at, end), job);
    });
  });
}

}  // namespace jaxgs

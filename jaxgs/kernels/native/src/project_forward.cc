// From Gaussians in the world to splats and their colours. A culled Gaussian gets zeros, and a level of −∞.
#include "kernels.h"
#include "parallel.h"
#include "project.h"

namespace jaxgs {
namespace {

struct Projected {
  Array<const bool> active;  // empty if all are
  float alpha_min;
  float *splats, *colors, *depths, *radii;
};

// Writes the colours, and returns which of the `kept` Gaussians have finite coefficients.
JAXGS_INLINE Mask shade(const Scene& scene, const Rows& rows, const Vector<3>& mean, Mask kept, float* colors) {
  Floats coefficients[3 * kMaxHarmonics], basis[kMaxHarmonics];
  rows.read(scene.sh.data, scene.sh_width, coefficients);
  for (Index i = 0; i < scene.sh_width; ++i) kept &= is_finite(coefficients[i]);
  scene.harmonics.at(scene.harmonics.degree > 0 ? scene.view_direction(mean).direction : Vector<3>{}, basis);
  Vector<3> color = scene.color(basis, coefficients);
  for (Floats& channel : color) channel = max(Floats{}, channel);
  rows.write(kept, color, colors);
  return kept;
}

void project(const Scene& scene, const Rows& rows, const Projected& out) {
  const Camera& camera = scene.camera;
  const Vector<3> mean = rows.read<3>(scene.means), point = scene.camera_space(mean);
  const Lens<Floats> lens = through_lens(camera, point);
  const Footprint footprint(scene, rows, lens);
  Floats opacity = sigmoid(rows.read<1>(scene.opacity_logits)[0]);
  if (scene.antialias) opacity *= sqrt(max(footprint.sharp * footprint.inverse, Floats{}));

  Mask kept = (point[2] > camera.near) & (point[2] < camera.far) & (opacity > out.alpha_min) & footprint.quat.nonzero;
  if (out.active.size > 0) kept &= rows.read<1>(out.active.data)[0] > 0;
  kept &= (footprint.conic[0] > 0) & (footprint.conic[2] > 0);  // 0 if the determinant overflowed
  for (int i = 0; i < 3; ++i) kept &= is_finite(point[i]) & is_finite(footprint.conic[i]);
  const Floats reach_squared = out.alpha_min > 0 ? 2 * log(opacity / out.alpha_min) : all(kInfinity);
  const Vector<2> radii = {sqrt(reach_squared * footprint.xx), sqrt(reach_squared * footprint.yy)};
  Vector<kSplat> splat;
  for (int i = 0; i < 2; ++i) {
    splat[i] = camera.focal[i] * lens.normalized[i] + camera.principal[i];
    kept &= is_finite(splat[i]) & (radii[i] > 0) & (splat[i] + radii[i] > 0) & (splat[i] - radii[i] < camera.size[i]);
  }

  if (any(kept)) {
    kept = shade(scene, rows, mean, kept, out.colors);
  } else {
    rows.clear(3, out.colors);
  }
  for (int i = 0; i < 3; ++i) splat[2 + i] = kConicToExponent[i] * footprint.conic[i];
  for (int i = 0; i < 5; ++i) splat[i] = only(kept, splat[i]);
  splat[5] = kept ? log(opacity) * kLog2E : all(-kInfinity);
  rows.write(rows.present(), splat, out.splats);
  rows.write(kept, Vector<1>{point[2]}, out.depths);
  rows.write(kept, radii, out.radii);
}

}  // namespace

void project_forward(const Call& call) {
  const Scene scene(call);
  const Projected out{call.input<bool>(7),        static_cast<float>(call.number("alpha_min")),
                      call.output<float>(0).data, call.output<float>(1).data,
                      call.output<float>(2).data, call.output<float>(3).data};
  parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += kLanes) project(scene, Rows(first, end), out);
  });
}

}  // namespace jaxgs

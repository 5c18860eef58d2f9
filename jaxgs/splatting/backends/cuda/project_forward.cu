// From Gaussians in the world to splats and their colours. The harmonics of a culled Gaussian are not read.
//
// Constants: those of the headers, kDegree, kAntialias and kAlphaMin.
#include "harmonic_rows.h"
#include "scene.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *log_scales, *opacity_logits, *sh, *viewmat, *intrinsics;
  const float* optics;                               // null for a simple camera
  const bool* active;                                // null if all are
  const float* cells;                                // null unless the outlines need them
  float *splats, *colors, *depths, *bounds, *radii;  // not all primitives have bounds
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int index = block * kThreads + threadIdx.x;
  const int n = min(index, kCount - 1);  // threads past the end still help to load harmonics
  Camera camera = read_camera(arrays);
  camera.numbers.cells = arrays.cells;
  const Gaussian gaussian = read_gaussian(arrays, n);
  auto projected = project(Primitive{}, camera, activate(gaussian), kAntialias, kAlphaMin);
  projected.kept &= index < kCount && (arrays.active == nullptr || arrays.active[n]);

  static constexpr Harmonics harmonics(kDegree);
  const HarmonicRows rows(index - lane());
  rows.load(arrays.sh, projected.kept);
  const Vector<3> color = shade(camera, harmonics, gaussian.mean, rows.own(), kStored, projected.kept);
  if (index >= kCount) return;
  projected.clear_culled();
  write_row(arrays.splats, n, projected.splat), write_row(arrays.colors, n, color);
  write_row(arrays.radii, n, projected.radii), arrays.depths[n] = projected.depth;
  if (Primitive::kHasBounds) write_row(arrays.bounds, n, projected.bounds);
}

}  // namespace jaxgs

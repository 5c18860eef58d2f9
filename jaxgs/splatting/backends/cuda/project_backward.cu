// The projection's gradients. A Gaussian that reached no pixel has a zero cotangent, and is not even read.
//
// Constants: those of the headers, kDegree, kAntialias, kCameraNumbers, and for each gradient whether it is wanted, as
// kWantsMeans.
#define JAXGS_CAMERA_MAY_MOVE kWantsCamera

#include "harmonic_rows.h"
#include "scene.h"
#include "splatting/projection_backward.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *log_scales, *opacity_logits, *sh, *viewmat, *intrinsics;
  const float* optics;  // null for a simple camera
  const float *radii, *d_splats, *d_colors, *d_depths;
  float *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh;  // null unless wanted
  float* d_camera;  // for each warp: its share of each of the camera's numbers
};

constexpr WantedFields kWanted{kWantsMeans, kWantsQuats, kWantsLogScales, kWantsOpacityLogits, kWantsSh, kWantsCamera};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int index = block * kThreads + threadIdx.x;
  const int n = min(index, kCount - 1);  // threads past the end still help to move harmonics
  const auto d_splat = read_row<Primitive::kColumns>(arrays.d_splats, n);
  const Vector<3> d_color = read_row<3>(arrays.d_colors, n);
  const float d_depth = arrays.d_depths[n];
  bool moves = d_depth != 0;
  for (int i = 0; i < Primitive::kColumns; ++i) moves |= d_splat[i] != 0;
  for (int c = 0; c < 3; ++c) moves |= d_color[c] != 0;
  moves &= (index < kCount) & (arrays.radii[2 * Index{n}] > 0);

  const HarmonicRows rows(index - lane());
  if (kWanted.needs_shading(kDegree)) rows.load(arrays.sh, moves);
  Gaussian gradient{};
  CameraGradient d_camera;
  if (moves) {
    static constexpr Harmonics harmonics(kDegree);
    const Camera camera = read_camera(arrays);
    const Gaussian gaussian = read_gaussian(arrays, n);
    CameraGradient* if_wanted = kWantsCamera ? &d_camera : nullptr;
    Vector<3> through_color{};
    if constexpr (kWanted.needs_shading(kDegree)) {
      const ColorDerivatives color(camera, harmonics, gaussian.mean, rows.own(), true);
      if (kWanted.needs_direction(kDegree)) {
        through_color = view_ray_backward(camera, color.ray_backward(rows.own(), d_color), true, if_wanted);
      }
      if (kWantsSh) color.coefficients_backward(d_color, rows.own(), kStored);
    }
    if constexpr (kWanted.needs_geometry()) {
      const auto moved = [&](int number) { return moving_in(camera, number); };
      gradient = activate_backward(gaussian, project_backward(Primitive{}, camera, moved, activate(gaussian),
                                                              kAntialias, d_splat, d_depth, true, if_wanted));
      gradient.mean += through_color;
    }
  }
  if (index < kCount) {
    if (kWantsMeans) write_row(arrays.d_means, n, gradient.mean);
    if (kWantsQuats) write_row(arrays.d_quats, n, gradient.quat);
    if (kWantsLogScales) write_row(arrays.d_log_scales, n, gradient.log_scales);
    if (kWantsOpacityLogits) arrays.d_opacity_logits[n] = gradient.opacity_logit;
  }
  if (kWantsSh) rows.store(arrays.d_sh);
  if (kWantsCamera)
    write_camera_sums<kCameraNumbers>(d_camera, arrays.d_camera + kCameraNumbers * Index{index / kWarp});
}

}  // namespace jaxgs

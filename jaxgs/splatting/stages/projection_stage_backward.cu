// The gradients of `project`. A Gaussian with a zero cotangent is not even read.
//
// Constants: those of the headers, kCount, kAntialias, and kCameraNumbers, which is 0 unless that gradient is wanted.
#define JAXGS_CAMERA_MAY_MOVE (kCameraNumbers > 0)

#include "splatting/backends/cuda/scene.h"
#include "stages.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *scales, *opacities, *viewmat, *intrinsics;
  const float* optics;  // null for a simple camera
  const float *radii, *d_screen_means2d, *d_screen_conics, *d_screen_depths, *d_screen_opacities;
  float *d_means, *d_quats, *d_scales, *d_opacities;  // null unless wanted
  float* d_camera;                                    // for each warp: its share of each of the camera's numbers
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int index = block * kThreads + threadIdx.x;
  const int n = min(index, kCount - 1);  // threads past the end still help to add up the camera's gradient
  const OnScreen d{read_row<2>(arrays.d_screen_means2d, n), read_row<3>(arrays.d_screen_conics, n),
                   arrays.d_screen_depths[n], arrays.d_screen_opacities[n]};
  Activated gradient{};
  CameraGradient d_camera;
  if (index < kCount && arrays.radii[2 * Index{n}] > 0 && d.is_nonzero()) {
    const Camera camera = read_camera(arrays);
    const Activated gaussian{read_row<3>(arrays.means, n), read_row<4>(arrays.quats, n), read_row<3>(arrays.scales, n),
                             arrays.opacities[n]};
    const auto moved = [&](int number) { return moving_in(camera, number); };
    gradient = activated_backward(camera, gaussian, kAntialias, d, moved, true, kCameraNumbers ? &d_camera : nullptr);
  }
  if (index < kCount) {
    if (arrays.d_means != nullptr) write_row(arrays.d_means, n, gradient.mean);
    if (arrays.d_quats != nullptr) write_row(arrays.d_quats, n, gradient.quat);
    if (arrays.d_scales != nullptr) write_row(arrays.d_scales, n, gradient.scales);
    if (arrays.d_opacities != nullptr) arrays.d_opacities[n] = gradient.opacity;
  }
  write_camera_sums<kCameraNumbers>(d_camera, arrays.d_camera + kCameraNumbers * Index{index / kWarp});
}

}  // namespace jaxgs

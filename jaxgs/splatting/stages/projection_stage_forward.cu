// `project`, with a Gaussian in each thread.
//
// Constants: those of the headers, kCount, kAntialias and kAlphaMin.
#include "splatting/backends/cuda/scene.h"
#include "stages.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *scales, *opacities, *viewmat, *intrinsics;
  const float* optics;  // null for a simple camera
  float *screen_means2d, *screen_conics, *screen_depths, *screen_opacities, *screen_radii;
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int n = block * kThreads + threadIdx.x;
  if (n >= kCount) return;
  const Shape shape = shape_of(read_row<3>(arrays.means, n), read_row<4>(arrays.quats, n),
                               read_row<3>(arrays.scales, n), arrays.opacities[n]);
  auto projected = project(Splat{}, read_camera(arrays), shape, kAntialias, kAlphaMin);
  projected.clear_culled();
  const OnScreen found = OnScreen::from(projected);
  write_row(arrays.screen_means2d, n, found.mean), write_row(arrays.screen_conics, n, found.conic);
  arrays.screen_depths[n] = found.depth, arrays.screen_opacities[n] = found.opacity;
  write_row(arrays.screen_radii, n, projected.radii);
}

}  // namespace jaxgs

// The projection's gradients. A Gaussian that reached no pixel has a zero cotangent, and is not even read.
//
// Constants: those of the headers, kDegree, kAntialias, and for each gradient whether it is wanted, as kWantsMeans.
#include "scene.h"
#include "splatting/projection_backward.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *log_scales, *opacity_logits, *sh, *viewmat, *intrinsics;
  const float* optics;  // null for a simple camera
  const float *radii, *d_splats, *d_colors, *d_depths;
  float *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh;  // null unless wanted
  float* d_camera;  // for each warp: the sums of the view matrix's first three rows, and of K's first two
};

constexpr int kSums = 18;
constexpr Wanted kWanted{kWantsMeans, kWantsQuats, kWantsLogScales, kWantsOpacityLogits, kWantsSh, kWantsCamera};

// The caller adds up the warps' sums, in a fixed order and with no contention for a few addresses.
__forceinline__ void write_camera_sums(const CameraGradient& gradient, float* sums) {
  float own = 0;
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    const float sum = sum_lanes(i < 12 ? gradient.viewmat[i / 4][i % 4] : gradient.intrinsics[i / 15][i % 3]);
    own = lane() == i ? sum : own;
  }
  if (lane() < kSums) sums[lane()] = own;
}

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
    Vector<3> d_mean{};
    if (kWanted.needs_shading(kDegree)) {
      d_mean = shade_backward(camera, harmonics, gaussian.mean, rows.own(), kStored, d_color, true, kWanted, d_camera);
    }
    if (kWanted.needs_geometry()) {
      gradient = project_backward(camera, gaussian, kAntialias, d_splat, d_depth, d_mean, true, d_camera);
    }
  }
  if (index < kCount) {
    if (kWantsMeans) write_row(arrays.d_means, n, gradient.mean);
    if (kWantsQuats) write_row(arrays.d_quats, n, gradient.quat);
    if (kWantsLogScales) write_row(arrays.d_log_scales, n, gradient.log_scales);
    if (kWantsOpacityLogits) arrays.d_opacity_logits[n] = gradient.opacity_logit;
  }
  if (kWantsSh) rows.store(arrays.d_sh);
  if (kWantsCamera) write_camera_sums(d_camera, arrays.d_camera + kSums * Index{index / kWarp});
}

}  // namespace jaxgs

// The projection's tangents. Their arrays have a first axis that counts the tangents. A culled Gaussian gets zeros.
//
// Constants: those of the headers, kDegree, kAntialias, kCameraNumbers, and the number of tangents kTangents. The
// splats of kAtOnce of them share the work on the values.
#include "harmonic_rows.h"
#include "scene.h"

namespace jaxgs {

struct Arrays {
  const float *means, *quats, *log_scales, *opacity_logits, *sh, *viewmat, *intrinsics;
  const float* optics;  // null for a simple camera
  const float* radii;
  const float *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh, *d_camera;  // null if zero
  float *d_splats, *d_colors, *d_depths;                                               // null if that makes them zero
};

static_assert(kTangents % kAtOnce == 0);

// The row of Gaussian n in the arrays of a tangent.
__forceinline__ Index row_of(int tangent, int n) { return Index{tangent} * kCount + n; }

template <int kSize>
__forceinline__ Vector<kSize> read_or_zeros(const float* array, Index row) {
  return array == nullptr ? Vector<kSize>{} : read_row<kSize>(array, row);
}

// The camera as it moves along some tangents, from the `first` on.
template <int kGroup>
__forceinline__ MovingCamera<kGroup> moving_camera(const Arrays& arrays, int first) {
  return moving<kGroup>(read_camera(arrays), [&](int t, int i) {
    return arrays.d_camera == nullptr ? 0.0F : arrays.d_camera[(first + t) * kCameraNumbers + i];
  });
}

__forceinline__ void write_splat_tangents(const Arrays& arrays, int n, bool kept) {
  const Gaussian gaussian = read_gaussian(arrays, n);
#pragma unroll 1
  for (int first = 0; first < kTangents; first += kAtOnce) {
    Projected<Primitive::kColumns, Dual<kAtOnce>> projected{};
    if (kept) {
      Gaussian tangents[kAtOnce];
#pragma unroll
      for (int t = 0; t < kAtOnce; ++t) {
        const Index row = row_of(first + t, n);
        tangents[t] = {read_or_zeros<3>(arrays.d_means, row), read_or_zeros<4>(arrays.d_quats, row),
                       read_or_zeros<3>(arrays.d_log_scales, row), read_or_zeros<1>(arrays.d_opacity_logits, row)[0]};
      }
      const auto shape = activate(moving(gaussian, tangents));
      projected = project(Primitive{}, moving_camera<kAtOnce>(arrays, first), shape, kAntialias, 0);
    }
#pragma unroll
    for (int t = 0; t < kAtOnce; ++t) {
      write_row(arrays.d_splats, row_of(first + t, n), tangents_of(projected.splat, t));
      arrays.d_depths[row_of(first + t, n)] = projected.depth.by[t];
    }
  }
}

// All of a warp's threads must call this, as they load the harmonics together.
__forceinline__ void write_color_tangents(const Arrays& arrays, int index, int n, bool kept) {
  static constexpr Harmonics harmonics(kDegree);
  const HarmonicRows rows(index - lane());
  rows.load(arrays.sh, kept);
  const Vector<3> mean = read_row<3>(arrays.means, n);
  const ColorDerivatives color(read_camera(arrays), harmonics, mean, rows.own(), kept);
  const Vector<3, Dual<3>> by_direction = color.by_direction(rows.own());
#pragma unroll 1
  for (int t = 0; t < kTangents; ++t) {
    Vector<3> d_color{};
    if (kDegree > 0 && (arrays.d_means != nullptr || arrays.d_camera != nullptr)) {
      const Vector<3> d_mean = read_or_zeros<3>(arrays.d_means, row_of(t, n));
      d_color = color.ray_tangent(by_direction, moving_camera<1>(arrays, t), mean, d_mean);
    }
    if (arrays.d_sh != nullptr) {
      __syncwarp();  // each lane has read its row
      rows.load(arrays.d_sh + row_of(t, 0) * kStored, kept);
      d_color += color.coefficients_tangent(rows.own());
    }
    if (index < kCount) write_row(arrays.d_colors, row_of(t, n), d_color);
  }
}

__forceinline__ void run(int block, const Arrays& arrays) {
  const int index = block * kThreads + threadIdx.x;
  const int n = min(index, kCount - 1);  // threads past the end still help to load harmonics
  const bool kept = index < kCount && arrays.radii[2 * Index{n}] > 0;
  if (arrays.d_colors != nullptr) write_color_tangents(arrays, index, n, kept);
  if (arrays.d_splats != nullptr && index < kCount) write_splat_tangents(arrays, n, kept);
}

}  // namespace jaxgs

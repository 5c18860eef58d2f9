// The gradients of `spherical_harmonics`. The coefficients of a row with a zero cotangent are not even read.
//
// Constants: those of the headers, and kShDegree.
#include "splatting/backends/cuda/harmonic_rows.h"
#include "splatting/backends/cuda/rows.h"
#include "stages.h"

namespace jaxgs {

struct Arrays {
  const float *sh, *directions, *d_sums;
  float *d_sh, *d_directions;  // null unless wanted
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int index = block * kThreads + threadIdx.x;
  const int n = min(index, kCount - 1);  // threads past the end still help to move harmonics
  const Vector<3> ray = read_row<3>(arrays.directions, n), d_sum = read_row<3>(arrays.d_sums, n);
  const bool moves = index < kCount && (d_sum[0] != 0 || d_sum[1] != 0 || d_sum[2] != 0);
  const HarmonicRows rows(index - lane());
  rows.load(arrays.sh, moves);
  Vector<3> d_ray{};
  if (moves && is_good_row(ray, rows.own(), kStored)) {
    static constexpr Harmonics harmonics(kShDegree);
    const ColorDerivatives sum(harmonics, ray, true);
    if (arrays.d_directions != nullptr) d_ray = sum.ray_backward(rows.own(), d_sum);
    sum.coefficients_backward(d_sum, rows.own(), kStored);
  } else {
    for (int i = 0; i < kStored; ++i) rows.own()[i] = 0;
  }
  if (arrays.d_directions != nullptr && index < kCount) write_row(arrays.d_directions, n, d_ray);
  if (arrays.d_sh != nullptr) rows.store(arrays.d_sh);
}

}  // namespace jaxgs

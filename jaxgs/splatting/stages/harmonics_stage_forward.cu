// `spherical_harmonics`, with a Gaussian in each thread.
//
// Constants: those of the headers, and kShDegree.
#include "splatting/backends/cuda/harmonic_rows.h"
#include "splatting/backends/cuda/rows.h"
#include "stages.h"

namespace jaxgs {

struct Arrays {
  const float *sh, *directions;
  float* sums;
};

__forceinline__ void run(int block, const Arrays& arrays) {
  const int n = block * kThreads + threadIdx.x;
  const HarmonicRows rows(n - lane());
  rows.load(arrays.sh, n < kCount);
  if (n >= kCount) return;
  static constexpr Harmonics harmonics(kShDegree);
  write_row(arrays.sums, n, harmonics_along(harmonics, read_row<3>(arrays.directions, n), rows.own(), kStored));
}

}  // namespace jaxgs

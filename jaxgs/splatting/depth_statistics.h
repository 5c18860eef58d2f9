// A pixel's depth statistics and their derivative. backends/record.py explains both.
#pragma once

#include "_common/dual.h"

namespace jaxgs {

constexpr float kMedian = 0.5F;

// `Integers` holds an integer for each number of `Floats`. On dual numbers, `add` gives its own derivatives.
template <typename Integers, typename Number = Floats>
struct DepthStatistics {
  Number mean, spread, median;
  Integers at_median;  // one more than the number of the primitive that gave the median

  // Adds a primitive, of which `next` is one more than the number. `alpha` is the sum of the weights before it.
  JAXGS_INLINE void add(Number alpha, Floats transmittance, Number weight, Number depth, Integers next) {
    constexpr float kLeast = 1.2e-38F;  // about the smallest normal float
    const Number step = depth - mean, total = alpha + weight;
    const Number moved = weight / select(total > kLeast, total, as<Number>(kLeast)) * step;
    mean += moved;
    spread += alpha * moved * step;
    const Mask early = (weight > 0) & (transmittance > kMedian);
    median = select(early, depth, median);
    at_median = early ? next : at_median;
  }
};

template <typename Integers>
struct DepthCotangents {
  Floats mean, by_mean, d_spread, d_median;
  Integers at_median;

  JAXGS_INLINE Floats d_weight(Floats depth) const { return (depth - mean) * (by_mean + (depth - mean) * d_spread); }

  JAXGS_INLINE Floats d_depth(Floats depth, Floats weight, Integers next) const {
    return weight * (by_mean + 2 * (depth - mean) * d_spread) + only(next == at_median, d_median);
  }
};

}  // namespace jaxgs

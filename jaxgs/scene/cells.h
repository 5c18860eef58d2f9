// The coarse grid of cells.py, and which of its cells an ellipsoid may show in.
#pragma once

#include "spreads.h"

namespace jaxgs {

// In pixels. If it is empty, low is above high.
struct PixelBox {
  Vector<2> low, high;
};

// It reads the arrays of a `Grid`, one after another.
class CellGrid {
 public:
  static constexpr long kCells = 256, kArrays = 10, kCount = kArrays * kCells + 3;

  JAXGS_INLINE explicit CellGrid(const float* numbers) : numbers_(numbers) {}

  // Only the `wanted` ellipsoids get a box. They are few, so each in turn is tried on a cell in each lane.
  JAXGS_APART PixelBox box_of(const Vector<3>& point, Spread<3> spread, Mask wanted) const {
    const float* const rest = numbers_ + kArrays * kCells;
    widen(spread, {all(rest[2]), all(rest[2]), all(rest[2])});
    const Floats squared_radius = trace(spread);
    const SpreadFactor factor = SpreadFactor::of(spread);
    PixelBox box{{-infinity(), -infinity()}, {infinity(), infinity()}};
    for (int lane = 0; lane < kWorkedOnAtOnce; ++lane) {
      if (!in_lane(wanted, lane)) continue;
      const auto own = [lane](const Floats& x) JAXGS_LAMBDA { return all(in_lane(x, lane)); };
      const PixelBox found =
          search({own(point[0]), own(point[1]), own(point[2])}, factor.each(own), own(squared_radius));
      for (int i = 0; i < 2; ++i) {
        float low = in_lane(found.low[i], 0), high = in_lane(found.high[i], 0);
        for (int other = 1; other < kWorkedOnAtOnce; ++other) {
          low = in_lane(found.low[i], other) < low ? in_lane(found.low[i], other) : low;
          high = in_lane(found.high[i], other) > high ? in_lane(found.high[i], other) : high;
        }
        set_lane(box.low[i], lane, low - rest[i]), set_lane(box.high[i], lane, high + rest[i]);
      }
    }
    return box;
  }

 private:
  static constexpr int kMiddle = 0, kAxis = 2, kSine = 5, kCosine = 6, kOrigin = 7;
  static constexpr float kLarger = 1.02F;

  // Each lane's box of the middles of the cells that it tried. The test is `_misses` of cells.py.
  JAXGS_INLINE PixelBox search(const Vector<3>& point, const SpreadFactor& factor, Floats squared_radius) const {
    const Floats radius = sqrt(squared_radius);
    PixelBox box{{infinity(), infinity()}, {-infinity(), -infinity()}};
    JAXGS_NO_UNROLL
    for (int first = 0; first < kCells; first += kWorkedOnAtOnce) {
      const auto cell = [&](int array) JAXGS_LAMBDA { return read_lanes(numbers_ + array * kCells + first); };
      Vector<3> offset, axis, normal;
      for (int i = 0; i < 3; ++i) offset[i] = point[i] - cell(kOrigin + i), axis[i] = cell(kAxis + i);
      const Floats nearest = sqrt(dot(offset, offset) - squared_radius) * cell(kCosine) - radius * cell(kSine);
      Mask meets = ((dot(offset, axis) < nearest) == 0) & is_finite(cell(kMiddle));
      if (!any(meets)) continue;
      const Vector<3> o = factor.solve(offset), d = factor.solve(axis);
      const Floats distance_squared = dot(o, o), along = dot(o, d) / distance_squared;
      for (int i = 0; i < 3; ++i) normal[i] = d[i] - along * o[i];
      const Floats outwards = sqrt((distance_squared * (1 / kLarger) - 1) * distance_squared / dot(normal, normal));
      for (int i = 0; i < 3; ++i) normal[i] = outwards * normal[i] - o[i];
      const Vector<3> unwhitened = factor.solve_transposed(normal);
      const Mask touches_or_passes = dot(normal, o) < -sqrt(dot(normal, normal));
      meets &= (touches_or_passes & (dot(normal, d) > cell(kSine) * sqrt(dot(unwhitened, unwhitened)))) == 0;
      for (int i = 0; i < 2; ++i) {
        box.low[i] = meets ? min(box.low[i], cell(kMiddle + i)) : box.low[i];
        box.high[i] = meets ? max(box.high[i], cell(kMiddle + i)) : box.high[i];
      }
    }
    return box;
  }

  const float* numbers_;
};

}  // namespace jaxgs

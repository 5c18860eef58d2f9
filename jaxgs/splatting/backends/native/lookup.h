// Which pixels of a list's made-up image lie in a box of the true image. jaxgs/splatting/pixel_lists.py explains it.
#pragma once

#include <algorithm>
#include <array>

#include "binning.h"

namespace jaxgs {

// `Lookup` in backends/record.py.
class Lookup {
 public:
  static bool is_given(const Call& call) { return call.optional_input<float>("lookup_axes").shape != nullptr; }

  // For a made-up image of this width.
  Lookup(const Call& call, Index width)
      : axes_(call.input<float>("lookup_axes").data),
        positions_(call.input<float>("lookup_positions")),
        above_(call.input<std::int32_t>("lookup_above")),
        left_(call.input<std::int32_t>("lookup_left")),
        band_size_(static_cast<std::int32_t>(kBand * width)) {}

  // A box of the true image in each lane. Index 0 is along x, and 1 along y.
  struct Boxes {
    Floats low[2], high[2];
    Ints first_cell[2], last_cell[2];
    Mask near;  // whether it meets the box around all positions
  };

  JAXGS_INLINE Boxes boxes(const std::array<Floats, 2>& centre, const std::array<Floats, 2>& radius) const {
    Boxes boxes{{}, {}, {}, {}, all(-1)};
    for (Index axis = 0; axis < 2; ++axis) {
      const float least = axes_[3 * axis], greatest = axes_[3 * axis + 1], scale = axes_[3 * axis + 2];
      const auto last_cell = static_cast<float>((axis == 0 ? left_.shape[1] : above_.size) - 2);
      const auto cell = [&](Floats at) JAXGS_LAMBDA { return truncate(clamp((at - least) * scale, 0, last_cell)); };
      const Floats low = centre[axis] - radius[axis], high = centre[axis] + radius[axis];
      boxes.low[axis] = low, boxes.high[axis] = high;
      boxes.first_cell[axis] = cell(low), boxes.last_cell[axis] = cell(high);
      boxes.near &= (low <= greatest) & (high >= least);
    }
    return boxes;
  }

  // Sets the sides of `made_up` around the positions in one lane's box. Returns whether there may be any.
  JAXGS_INLINE bool find(const Boxes& boxes, unsigned lane, Visible& made_up) const {
    const std::int32_t above = above_[boxes.first_cell[1][lane]], below = above_[boxes.last_cell[1][lane] + 1];
    if (above == below) return false;
    const std::int32_t first_band = above / band_size_, last_band = (below - 1) / band_size_;
    // Most boxes lie in one band or two. A loop over those would be mispredicted.
    const Run first = run_in(boxes, lane, first_band), last = run_in(boxes, lane, last_band);
    Run whole = first.with(last);
    for (std::int32_t band = first_band + 1; band < last_band; ++band) whole = whole.with(run_in(boxes, lane, band));
    made_up.left = whole.begin / kBand, made_up.right = (whole.end - 1) / kBand;
    made_up.top = (first_band + int{first.is_empty()}) * kBand;
    made_up.bottom = (last_band + int{!last.is_empty()}) * kBand - 1;
    return !whole.is_empty();
  }

 private:
  static constexpr std::int32_t kBand = 4;  // rows, as `_BAND` in pixel_lists.py

  // Consecutive positions of a band. An empty run ends at 0, and begins after any other.
  struct Run {
    std::int32_t begin, end;

    bool is_empty() const { return end == 0; }
    Run with(Run other) const { return {std::min(begin, other.begin), std::max(end, other.end)}; }
  };

  // The cells give a run. If it fits in a vector, its ends are then cut back to positions that lie in the box.
  JAXGS_INLINE Run run_in(const Boxes& boxes, unsigned lane, std::int32_t band) const {
    const std::int32_t* before = &left_[band * left_.shape[1]];
    const std::int32_t begin = before[boxes.first_cell[0][lane]], end = before[boxes.last_cell[0][lane] + 1];
    if (end - begin > kLanes) return {begin, end};
    const float* first = &positions_[band * band_size_ + begin];
    const Floats x = load(first), y = load(first + positions_.shape[1]);
    const Mask inside =
        (x >= boxes.low[0][lane]) & (x <= boxes.high[0][lane]) & (y >= boxes.low[1][lane]) & (y <= boxes.high[1][lane]);
    const unsigned found = set_lanes(inside) & ((1U << (end - begin)) - 1);
    const std::int32_t any = -int{found != 0};  // a mask, since a branch on it could not be predicted
    return {(begin + __builtin_ctz(found | 1U << kLanes)) | (INT32_MAX & ~any), (begin + bit_length(found | 1)) & any};
  }

  const float* axes_;
  Array<const float> positions_;
  Array<const std::int32_t> above_, left_;
  std::int32_t band_size_;
};

}  // namespace jaxgs

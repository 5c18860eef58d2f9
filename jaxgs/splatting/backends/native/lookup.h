// Which pixels of a list's made-up image lie in a box of the true image. jaxgs/splatting/pixel_lists.py explains it.
#pragma once

#include <algorithm>
#include <utility>

#include "_native/call.h"
#include "_native/simd.h"

namespace jaxgs {

// `Lookup` in backends/record.py.
class Lookup {
 public:
  static bool is_given(const Call& call) { return call.optional_input<float>("lookup_axes").shape != nullptr; }

  // For a made-up image of this width.
  Lookup(const Call& call, Index width)
      : axes_(call.input<float>("lookup_axes").data),
        above_(call.input<std::int32_t>("lookup_above")),
        left_(call.input<std::int32_t>("lookup_left")),
        band_size_(static_cast<std::int32_t>(kBand * width)) {}

  // The first and last cells along x (0) or y (1) that lie within `radius` of `centre`. There are none if first > last.
  JAXGS_INLINE std::pair<Ints, Ints> cell_span(int axis, Floats centre, Floats radius) const {
    const float* numbers = axes_ + Index{3} * axis;
    const float low = numbers[0], high = numbers[1], scale = numbers[2];
    const auto last_cell = static_cast<float>((axis == 0 ? left_.shape[1] : above_.size) - 2);
    const auto cell = [&](Floats at) JAXGS_LAMBDA { return truncate(clamp((at - low) * scale, 0, last_cell)); };
    const Floats first = centre - radius, last = centre + radius;
    return {cell(first), cell(last) | ~((first <= high) & (last >= low))};
  }

  // Turns the sides of a box of cells into those of a box of pixels. Returns whether it holds any positions.
  JAXGS_INLINE bool to_pixels(std::int32_t& left, std::int32_t& top, std::int32_t& right, std::int32_t& bottom) const {
    if (above_[top] == above_[bottom + 1]) return false;
    const std::int32_t first_band = above_[top] / band_size_, last_band = (above_[bottom + 1] - 1) / band_size_;
    std::int32_t begin = INT32_MAX, end = 0;
    const auto include = [&](Index band) JAXGS_LAMBDA {
      const std::int32_t* before = &left_[band * left_.shape[1]];
      begin = std::min(begin, before[left]), end = std::max(end, before[right + 1]);
    };
    // Most boxes lie in one band or two. A loop over those would be mispredicted.
    include(first_band), include(last_band);
    for (Index band = first_band + 1; band < last_band; ++band) include(band);
    left = begin / kBand, right = (end - 1) / kBand;
    top = first_band * kBand, bottom = (last_band + 1) * kBand - 1;
    return begin < end;
  }

 private:
  static constexpr std::int32_t kBand = 4;  // rows, as `_BAND` in pixel_lists.py

  const float* axes_;
  Array<const std::int32_t> above_, left_;
  std::int32_t band_size_;
};

}  // namespace jaxgs

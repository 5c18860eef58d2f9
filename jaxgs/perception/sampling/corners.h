// The four pixels around each sample and their weights, as in `corners.py`, for a block of results at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "_native/parallel.h"
#include "_native/scratch.h"
#include "_native/simd.h"

namespace jaxgs::sampling {

constexpr Index kBlock = 256;  // samples whose corners and results stay in the L1 cache

// The first `count` of the floats, or a whole vector if there are more.
JAXGS_INLINE Floats load_some(const float* from, Index count) {
  if (count >= kLanes) return load(from);
  Floats some{};
  for (Index lane = 0; lane < count; ++lane) some[lane] = from[lane];
  return some;
}

JAXGS_INLINE void store_some(Floats values, float* to, Index count) {
  if (count >= kLanes) return store(values, to);
  for (Index lane = 0; lane < count; ++lane) to[lane] = values[lane];
}

// The even (0) or odd (1) lanes of two vectors laid end to end.
template <int kParity>
struct EverySecond {
  static constexpr int lane(int i) { return 2 * i + kParity; }
};

// The first (0) or second (1) halves of two vectors, by turns.
template <int kHalf>
struct ByTurns {
  static constexpr int lane(int i) { return kHalf * kLanes / 2 + i / 2 + i % 2 * kLanes; }
};

// Samples along one axis of their maps.
struct Neighbours {
  Words pixel;      // the one at or before the sample
  Floats fraction;  // how far past it the sample is
  Mask inside[2];   // whether that pixel and the next are in the map

  JAXGS_INLINE Neighbours(Floats position, Ints size) {
    // Further out than this nothing changes, and the position might not fit an integer. A NaN lands outside.
    const Floats near = clamp(position, -2, 0x1.FFFFFEp30F);
    Ints whole = truncate(near);
    whole += to_floats(whole) > near;  // a mask is −1
    pixel = bit_cast<Words>(whole);
    fraction = position == position ? near - to_floats(whole) : position;  // NOLINT(misc-redundant-expression)
    for (int step = 0; step < 2; ++step) inside[step] = (whole + step >= 0) & (whole + step < size);
  }

  JAXGS_INLINE Floats weight(int step) const { return step == 1 ? fraction : 1 - fraction; }
};

// A vector of consecutive samples.
struct Located {
  Neighbours x, y;
  Floats weight;
  Words first_row, width;  // of their maps
};

class Samples {
 public:
  const Array<const float> positions, weights;  // the weights may be absent
  const Index results, per_result, heads;
  const Index block;  // how many results have about kBlock samples

  explicit Samples(const Call& call)
      : positions(call.input<float>("positions")),
        weights(call.optional_input<float>("weights")),
        results(positions.shape[1]),
        per_result(positions.shape[2] * positions.shape[3]),
        heads(call.integer("heads")),
        block(std::max<Index>(kBlock / per_result, 1)),
        period_(heads * per_result) {
    const auto sizes = call.input<std::int32_t>("sizes");
    for (Index head = 0; static_cast<Index>(widths_.size()) < period_ + kLanes; head = (head + 1) % heads) {
      std::uint32_t pixels = 0;  // traced sizes may be anything, so this may wrap
      for (Index level = 0; level < sizes.shape[0]; ++level) {
        heights_.insert(heights_.end(), positions.shape[3], sizes[2 * level]);
        widths_.insert(widths_.end(), positions.shape[3], sizes[2 * level + 1]);
        first_rows_.insert(first_rows_.end(), positions.shape[3], pixels * heads + head);
        pixels += heights_.back() * widths_.back();
      }
    }
  }

  // Calls visit(done, located) for each vector of the `count` samples from `first` on.
  template <typename Visit>
  JAXGS_INLINE void each_vector(Index first, Index count, const Visit& visit) const {
    const Index advance = kLanes % period_;
    for (Index done = 0, phase = first % period_; done < count; done += kLanes) {
      const float* pairs = &positions[2 * (first + done)];
      const Index left = count - done;
      const Floats a = load_some(pairs, 2 * left);
      const Floats b = 2 * left > kLanes ? load_some(pairs + kLanes, 2 * left - kLanes) : Floats{};
      visit(done, Located{{shuffle<EverySecond<0>>(a, b), load<Ints>(&widths_[phase])},
                          {shuffle<EverySecond<1>>(a, b), load<Ints>(&heights_[phase])},
                          weights.data != nullptr ? load_some(&weights[first + done], left) : all(1.0F),
                          load<Words>(&first_rows_[phase]),
                          load<Words>(&widths_[phase])});
      phase += advance - (phase + advance >= period_ ? period_ : 0);
    }
  }

 private:
  // Each sample's map. They repeat after a result of each head, and are listed for a vector longer.
  Index period_;
  std::vector<std::uint32_t> heights_, widths_, first_rows_;
};

// The corners of a block's samples. One that is outside its map names the row after the table's last.
class Corners {
 public:
  Corners(const Samples& samples, Index table_rows)
      : samples_(samples),
        outside_(static_cast<std::uint32_t>(table_rows) - Words{}),
        capacity_(samples.block * samples.per_result + kLanes),
        rows_(4 * capacity_),
        weights_(4 * capacity_) {}

  // Finds those of `count` results of an item, from `first` on.
  void find(Index item, Index first, Index count) const {
    const Index per_result = samples_.per_result;
    const auto heads = static_cast<std::uint32_t>(samples_.heads);
    const auto visit = [&](Index done, const Located& at) JAXGS_LAMBDA {
      Floats rows[4], weights[4];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, down = corner / 2;
        const Words row = at.first_row + ((at.y.pixel + down) * at.width + at.x.pixel + right) * heads;
        const Mask exists = at.x.inside[right] & at.y.inside[down] & (row < outside_);
        rows[corner] = bit_cast<Floats>(exists ? row : outside_);
        weights[corner] = at.x.weight(right) * at.y.weight(down) * at.weight;
      }
      store_transposed(rows, reinterpret_cast<float*>(&rows_[4 * done]), 4);
      store_transposed(weights, &weights_[4 * done], 4);
    };
    samples_.each_vector((item * samples_.results + first) * per_result, count * per_result, visit);
  }

  // Both are [samples, 4].
  const std::uint32_t* rows() const { return rows_.data(); }
  const float* weights() const { return weights_.data(); }

 private:
  const Samples& samples_;
  Words outside_;
  Index capacity_;
  Scratch<std::uint32_t> rows_;
  Scratch<float> weights_;
};

}  // namespace jaxgs::sampling

#include "features.h"

#include <algorithm>
#include <vector>

namespace jaxgs {
namespace {

// The channels of each pixel of a block. Pixels past the image's edge share a spare row of zeros.
template <typename T>
class BlockRows {
 public:
  BlockRows(const Features<T>& features, const Tile& tile, unsigned block) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index pixel = tile.pixel(block, lane);
      if (pixel < 0) spare_.resize(features.channels);
      rows_[lane] = pixel < 0 ? spare_.data() : features.image + pixel * features.channels;
    }
  }

  T* operator[](int lane) const { return rows_[lane]; }

  // Starts loading one of several parts of the rows.
  void prefetch_part(Index part, Index parts, Index channels) const {
    for (Index lane = share(kLanes, part, parts); lane < share(kLanes, part + 1, parts); ++lane) {
      prefetch(rows_[lane], channels);
    }
  }

 private:
  std::array<T*, kLanes> rows_{};
  std::vector<float> spare_;
};

// Calls visit(first, is_new) for each vector of channels from `begin` on. The last vector is moved back to end at the
// last channel, and `is_new` then leaves out the lanes that the one before it had.
template <typename Visit>
JAXGS_INLINE void each_vector_of_channels(Index begin, Index channels, const Visit& visit) {
  for (; begin < channels; begin += kLanes) {
    const Index first = std::min(begin, channels - kLanes);
    visit(first, by_lane<Ints>([](int lane) { return lane; }) >= static_cast<std::int32_t>(begin - first));
  }
}

// Blends `kVectors` vectors of channels from `first` on, with the sums of `kPixels` pixels at a time in registers.
template <int kPixels, int kVectors>
JAXGS_INLINE void blend_channels(const Features<float>& features, const BlockRows<float>& pixels, const Steps& steps,
                                 unsigned block, bool fresh, Index first, Mask is_new) {
  const auto* weights = reinterpret_cast<const float*>(steps.vectors(block));
  const std::int32_t* rows = steps.rows(block);
  for (int lane = 0; lane < kLanes; lane += kPixels) {
    const auto place = [&](int i) { return pixels[lane + i / kVectors] + first + Index{i % kVectors} * kLanes; };
    Floats sums[kPixels * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kPixels * kVectors; ++i) sums[i] = fresh ? Floats{} : load(place(i));
    for (Index step = 0; step < steps.count(block); ++step) {
      const float* values = features.values + rows[step] * features.channels + first;
#pragma GCC unroll 16
      for (int i = 0; i < kPixels * kVectors; ++i) {
        const Floats weight = all(weights[step * kLanes + lane + i / kVectors]);
        sums[i] = fma(weight, load(values + Index{i % kVectors} * kLanes), sums[i]);
      }
    }
    const bool overlaps = any(~is_new);
#pragma GCC unroll 16
    for (int i = 0; i < kPixels * kVectors; ++i)
      store(overlaps ? is_new ? sums[i] : load(place(i)) : sums[i], place(i));
  }
}

}  // namespace

void FeatureCanvas::add(std::int32_t id, Bits blocks, const Floats* weights) {
  prefetch(features_.values + id * features_.channels, features_.channels);
  each_bit(blocks, [&](unsigned block) { steps_.add(block, id) = weights[block]; });
  if (++queued_ == Steps::kMost) blend();
}

void FeatureCanvas::blend() {
  constexpr int kVectors = kLanes == 16 ? 4 : 2;  // the sums of four pixels then take half the registers
  constexpr Index kWidth = Index{kVectors} * kLanes;
  for (unsigned block = 0; block < kBlocks; ++block) {
    if (!fresh_ && steps_.count(block) == 0) continue;
    const BlockRows pixels(features_, tile_, block);
    Index begin = 0;
    for (; begin + kWidth <= features_.channels; begin += kWidth) {
      blend_channels<4, kVectors>(features_, pixels, steps_, block, fresh_, begin, all(-1));
    }
    each_vector_of_channels(begin, features_.channels, [&](Index first, Mask is_new) JAXGS_LAMBDA {
      blend_channels<kLanes, 1>(features_, pixels, steps_, block, fresh_, first, is_new);
    });
  }
  steps_.clear();
  queued_ = 0;
  fresh_ = false;
}

// Here a lane holds a pixel, so that no product needs a sum across lanes.
void find_d_weights(const Features<const float>& features, const Tile& tile, const Steps& steps) {
  constexpr int kTogether = 8;  // steps; enough to keep two multipliers busy
  const Index channels = features.channels;
  const Scratch<Floats> cotangents(channels);
  for (unsigned block = 0; block < kBlocks; ++block) {
    const Index count = steps.count(block);
    if (count == 0) continue;
    const BlockRows pixels(features, tile, block);
    const BlockRows next(features, tile, (block + 1) % kBlocks);
    for (Index begin = 0; begin < channels; begin += 4) {
      const Index first = std::min(begin, channels - 4);
      Floats quads[4];
      for (int i = 0; i < 4; ++i) quads[i] = join_quads([&](int quad) { return pixels[4 * quad + i] + first; });
      transpose_quads(quads, &cotangents[first]);
    }
    for (Index first = 0; first < count; first += kTogether) {
      next.prefetch_part(first / kTogether, divide_up(count, kTogether), channels);
      const auto step = [&](int i) { return std::min(first + i, count - 1); };
      const float* values[kTogether];
      Floats products[kTogether] = {};
      for (int i = 0; i < kTogether; ++i) values[i] = features.values + steps.rows(block)[step(i)] * channels;
      for (Index c = 0; c < channels; ++c) {
        for (int i = 0; i < kTogether; ++i) products[i] = fma(all(values[i][c]), cotangents[c], products[i]);
      }
      for (int i = 0; i < kTogether; ++i) steps.vectors(block)[step(i)] = products[i];
    }
  }
}

void sum_d_features(const Features<const float>& features, const Tile& tile, const Steps& steps, float* sums) {
  const Index channels = features.channels;
  for (unsigned block = 0; block < kBlocks; ++block) {
    const Index count = steps.count(block);
    if (count == 0) continue;
    const BlockRows pixels(features, tile, block);
    const auto* weights = reinterpret_cast<const float*>(steps.vectors(block));
    const std::int32_t* rows = steps.rows(block);
    each_vector_of_channels(0, channels, [&](Index first, Mask is_new) JAXGS_LAMBDA {
      Floats cotangents[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) cotangents[lane] = only(is_new, load(pixels[lane] + first));
      for (Index step = 0; step < count; ++step) {
        Floats parts[4] = {};  // one long sum would wait for each addition
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) {
          parts[lane % 4] = fma(all(weights[step * kLanes + lane]), cotangents[lane], parts[lane % 4]);
        }
        float* sum = sums + rows[step] * channels + first;
        store(load(sum) + ((parts[0] + parts[1]) + (parts[2] + parts[3])), sum);
      }
    });
  }
}

}  // namespace jaxgs

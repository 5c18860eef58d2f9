// Compositing an array with many channels. A walk finds each weight once, and queues it at its block of pixels. What
// is left are small matrix products, in which a lane holds a channel. They read and write the caller's arrays in place.
#pragma once

#include <array>
#include <cstdint>

#include "screen.h"

namespace jaxgs {

// Starts loading some consecutive floats.
JAXGS_INLINE void prefetch(const float* first, Index count) {
  constexpr Index kLine = 16;
  for (Index at = 0; at < count; at += kLine) __builtin_prefetch(first + at, 0, 2);
}

// The steps that a walk took at each block of a tile: a vector and a row number for each.
class Steps {
 public:
  static constexpr Index kMost = 1024;  // at one block; it bounds a thread's memory to 4 MB

  // The odd stride keeps the blocks' queues in different sets of the cache.
  explicit Steps(Index entries)
      : stride_(std::min(entries, kMost) | 1), vectors_(kBlocks * stride_), rows_(kBlocks * stride_) {}

  // Adds a step, and returns its vector. That still holds what it held before `clear`.
  JAXGS_INLINE Floats& add(unsigned block, std::int32_t row) {
    const Index at = block * stride_ + counts_[block]++;
    rows_[at] = row;
    return vectors_[at];
  }

  Index count(unsigned block) const { return counts_[block]; }
  Floats* vectors(unsigned block) const { return &vectors_[block * stride_]; }
  const std::int32_t* rows(unsigned block) const { return &rows_[block * stride_]; }
  void clear() { counts_ = {}; }

 private:
  Index stride_;
  Scratch<Floats> vectors_;
  Scratch<std::int32_t> rows_;
  std::array<Index, kBlocks> counts_{};
};

// The features `[N, channels]` and their image `[H, W, channels]`. There are at least `kLanes` channels.
template <typename T>
struct Features {
  const float* values = nullptr;  // null if the call has none
  T* image = nullptr;             // on the way back, its cotangent
  Index channels = 0;

  explicit operator bool() const { return values != nullptr; }
};

// A tile of the features' image, on the way forward.
class FeatureCanvas {
 public:
  // For a list of this length. If it is `fresh`, the image holds nothing there yet.
  FeatureCanvas(const Features<float>& features, const Tile& tile, Index length, bool fresh)
      : features_(features), tile_(tile), steps_(length), fresh_(fresh) {}

  // Queues the primitive with this id, which has `weights[block]` at these blocks.
  void add(std::int32_t id, Bits blocks, const Floats* weights);
  // Adds all that is queued to the image.
  void blend();

 private:
  Features<float> features_;
  const Tile& tile_;
  Steps steps_;
  Index queued_ = 0;
  bool fresh_;
};

// Sets each step's vector to the product of its features and each pixel's cotangent. Its row is the primitive's id.
void find_d_weights(const Features<const float>& features, const Tile& tile, const Steps& steps);

// Adds the pixels' cotangents, times each step's weights, to its row of `sums`.
void sum_d_features(const Features<const float>& features, const Tile& tile, const Steps& steps, float* sums);

}  // namespace jaxgs

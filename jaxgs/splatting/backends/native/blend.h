// The compositing formula and its derivative for one vector of pixels. jaxgs/splatting/compositing.py explains both.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>
#include <vector>

#include "_native/call.h"
#include "_native/scratch.h"
#include "_native/simd.h"
#include "splatting/depth_statistics.h"
#include "splatting/primitives/gaussian.h"

namespace jaxgs {

constexpr int kAnyChannels = -1;

// The exponent under which alpha is less than `alpha`, or too small for a float.
inline float exponent_of(double alpha) { return static_cast<float>(std::max(std::log2(alpha), -125.0)); }

struct Thresholds {
  float exponent_min, pixel_stop;
  std::int32_t last_opaque;  // the bits of the float before `pixel_stop`

  explicit Thresholds(const Call& call)
      : exponent_min(exponent_of(call.number("alpha_min"))),
        pixel_stop(static_cast<float>(call.number("pixel_stop"))),
        last_opaque(bit_cast<std::int32_t>(pixel_stop) - 1) {}
};

// Floats that are not negative have the order of their bits. Integer comparisons leave the multipliers free.
JAXGS_INLINE Ints bits(Floats x) { return bit_cast<Ints>(x); }

// Alpha, or 0 where it is under the threshold.
JAXGS_INLINE Floats alpha_of(const Thresholds& thresholds, Floats exponent) {
  return only(exponent >= thresholds.exponent_min, exp2_up_to(exponent, kAlphaMax));
}

// Calls run(channels) with 3 and `kUsual` as constants, which keeps the vectors of so many channels in registers.
template <int kUsual, typename Run>
void with_channels(Index channels, const Run& run) {
  if (channels == 3) return run(std::integral_constant<int, 3>());
  if (channels == kUsual) return run(std::integral_constant<int, kUsual>());
  run(std::integral_constant<int, kAnyChannels>());
}

// A vector for each channel.
template <int kChannels>
struct PerChannel : std::array<Floats, kChannels> {
  explicit PerChannel(Index /*channels*/) : std::array<Floats, kChannels>{} {}
};
template <>
struct PerChannel<kAnyChannels> : std::vector<Floats> {
  explicit PerChannel(Index channels) : std::vector<Floats>(channels) {}
};

// One row of a table, in all lanes. After any bounds, a row has the primitive's columns, then with `kDepth` the depth
// of its centre, and then the values.
template <typename Primitive, bool kDepth, int kValues>
struct Layer {
  static constexpr bool kHasDepth = kDepth;
  static constexpr int kChannels = kValues, kColumns = Primitive::kColumns;
  static constexpr int kPosition = Primitive::kPosition;
  static constexpr int kFirstValue = kColumns + int{kDepth};

  using Hit = decltype(Primitive{}.hit(Ray{}, Floats{}, 0));
  using WithAnyChannels = Layer<Primitive, kDepth, kAnyChannels>;

  Primitive shape{};
  Floats depth{};
  PerChannel<kChannels> values;

  explicit Layer(Index channels) : values(channels) {}

  static JAXGS_INLINE Primitive shape_in(const float* row) {
    return Primitive::from([row](int column) { return all(row[column]); });
  }

  JAXGS_INLINE void read(const float* row) {
    shape = shape_in(row);
    const float* rest = row + kColumns;
    if constexpr (kDepth) depth = all(*rest++);
    for (std::size_t c = 0; c < values.size(); ++c) values[c] = all(rest[c]);
  }
};

// The state of a vector of pixels. A vector for each channel follows it in memory: the image on the way forward,
// and its cotangent on the way back.
struct Pixels {
  Floats transmittance;
  Ints taken;  // one more than the number of the last Gaussian that the pixel took
  union {
    Floats alpha;   // forward: the sum of the weights
    Floats behind;  // backward: the loss's derivative by the transmittance
  };

  template <typename Integer>
  JAXGS_INLINE Floats& channel(Integer c) {
    return reinterpret_cast<Floats*>(this + 1)[c];
  }
};

template <typename Struct>
constexpr Index kVectorsIn = sizeof(Struct) / sizeof(Floats);

// The pixels of one tile.
template <int kChannels>
class Canvas {
 public:
  Canvas(Index vectors, Index channels) : channels_(channels), memory_(vectors * stride()) {}

  JAXGS_INLINE Index channels() const { return kChannels == kAnyChannels ? channels_ : kChannels; }
  JAXGS_INLINE Index stride() const { return kVectorsIn<Pixels> + channels(); }
  JAXGS_INLINE Pixels& operator[](Index vector) const {
    return *reinterpret_cast<Pixels*>(memory_.data() + vector * stride());
  }

 private:
  Index channels_;
  Scratch<Floats> memory_;
};

JAXGS_INLINE Mask is_open(const Thresholds& thresholds, Floats transmittance) {
  return bits(transmittance) > thresholds.last_opaque;
}

// One step front to back. It lowers the transmittance, and returns the weight.
template <typename Number>
JAXGS_INLINE Number attenuate(const Thresholds& thresholds, Number alpha, Number& transmittance) {
  const Number before = transmittance;
  alpha = only(is_open(thresholds, value_of(before)), alpha);
  transmittance = before * (1 - alpha);
  return alpha * before;
}

// That step, with the values added to the image. `next` is one more than the primitive's number.
template <int kChannels>
JAXGS_INLINE Floats blend(const Thresholds& thresholds, Floats alpha, const PerChannel<kChannels>& values, Ints next,
                          Pixels& pixels) {
  const Mask open = is_open(thresholds, pixels.transmittance);
  const Floats weight = attenuate(thresholds, alpha, pixels.transmittance);
  pixels.taken = open ? next : pixels.taken;
  pixels.alpha += weight;
  for (std::size_t c = 0; c < values.size(); ++c) pixels.channel(c) += weight * values[c];
  return weight;
}

// What a backward pass sums. Each includes those before it.
enum class Summed : std::uint8_t { kValues, kColumns, kAbsolute };

// The sums of one primitive over a tile: the terms of its columns and depth, then any absolute sums, and then the
// values' sums. Its terms lack a factor of ln 2, which saves a product at each pixel.
template <typename Layer, Summed kSummed>
class Sums {
 public:
  static constexpr std::size_t kTerms = kSummed == Summed::kValues ? 0 : Layer::kFirstValue;
  static constexpr std::size_t kOwn = kTerms + (kSummed == Summed::kAbsolute ? Layer::kPosition : 0);

  // It sums the first `channels` values, or all of them if their number is a constant.
  explicit Sums(Index channels) : d_values_(channels) {}

  static constexpr Index quads(Index channels) {
    return (Index{kOwn} + (Layer::kChannels == kAnyChannels ? channels : Layer::kChannels) + 3) / 4;
  }

  JAXGS_INLINE void clear() {
#pragma GCC unroll 32  // as a `memset` it would be slow, and keep the sums out of registers
    for (Floats& sum : own_) sum = Floats{};
#pragma GCC unroll 8
    for (Floats& sum : d_values_) sum = Floats{};
  }

  // One step back to front, for the primitive with this number. It returns the weight. `depths` is null if the loss
  // ignores depth, and `d_weight` is null unless the loss also depends on the weight through `Features`. With absolute
  // sums it also sets `d_ray`, unless that is null.
  JAXGS_INLINE Floats unblend(const Layer& layer, const Ray& ray, const typename Layer::Hit& hit, Floats alpha,
                              Ints number, Pixels& pixels, const DepthCotangents<Ints>* depths = nullptr,
                              const Floats* d_weight = nullptr, Ray* d_ray = nullptr) {
    alpha = only(number < pixels.taken, alpha);
    pixels.transmittance /= 1 - alpha;
    const Floats weight = alpha * pixels.transmittance;
    for (std::size_t c = 0; c < d_values_.size(); ++c) d_values_[c] += weight * pixels.channel(c);
    if constexpr (kSummed == Summed::kValues) return weight;

    Floats contrast = d_weight == nullptr ? -pixels.behind : *d_weight - pixels.behind, d_depth{};
    for (std::size_t c = 0; c < layer.values.size(); ++c) contrast += layer.values[c] * pixels.channel(c);
    if (depths != nullptr) {
      contrast += depths->d_weight(hit.depth);
      d_depth = kLog2E * depths->d_depth(hit.depth, weight, number + 1);
    }
    pixels.behind += alpha * contrast;

    const Floats d_log_alpha = only(bits(alpha) < bits(all(kAlphaMax)), weight * contrast);
    const auto terms = layer.shape.terms(hit, ray, layer.depth, d_log_alpha, d_depth, depths != nullptr);
#pragma GCC unroll 32
    for (int i = 0; i < Layer::kFirstValue; ++i) own_[i] += terms[i];
    if constexpr (kSummed == Summed::kAbsolute) {
      const auto gradient = layer.shape.gradient(terms);
      for (int i = 0; i < Layer::kPosition; ++i) own_[kTerms + i] += abs(gradient[i]);
      if (d_ray != nullptr) *d_ray = layer.shape.ray_gradient(hit, gradient, d_depth);
    }
    return weight;
  }

  // Writes `quads(channels)` quads.
  JAXGS_INLINE void write(Quad* quads) const {
    const auto value = [this](std::size_t c) { return c < d_values_.size() ? d_values_[c] : Floats{}; };
    const auto sum = [&](std::size_t i) JAXGS_LAMBDA { return i < kOwn ? own_[i] : value(i - kOwn); };
    std::size_t i = 0;
#pragma GCC unroll 8  // `own_` stays in registers only if all its indices are constants
    for (; i < kOwn; i += 4) quads[i / 4] = sum_lanes(sum(i), sum(i + 1), sum(i + 2), sum(i + 3));
    for (std::size_t c = i - kOwn; c < d_values_.size(); c += 4) {
      quads[(kOwn + c) / 4] = sum_lanes(value(c), value(c + 1), value(c + 2), value(c + 3));
    }
  }

 private:
  Floats own_[Layer::kFirstValue + Layer::kPosition] = {};
  PerChannel<Layer::kChannels> d_values_;
};

}  // namespace jaxgs

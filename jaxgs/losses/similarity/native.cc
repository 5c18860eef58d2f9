// A weighted sum of two images' structural similarity and their mean distance (L1), and its gradient in the first
// image. xla.py has the formula.
//
// An image is rows of width · channels numbers. A thread takes a strip of rows down in one sweep, keeping only
// the last eleven rows of each stage, so nothing as large as the image is written except the gradient.
#include <algorithm>
#include <cstdint>

#include "_native/kernels.h"
#include "_native/parallel.h"
#include "_native/scratch.h"
#include "_native/simd.h"

namespace jaxgs {
namespace {

class Similarity {
 public:
  static constexpr Index kWindow = 11, kMargin = kWindow - 1;

  explicit Similarity(const Call& call)
      : x_(call.input<float>("image")),
        y_(call.optional_input<float>("other")),
        y_bytes_(call.optional_input<std::uint8_t>("other_bytes")),
        taps_(call.input<float>("taps")),
        c1_(static_cast<float>(call.number("c1"))),
        c2_(static_cast<float>(call.number("c2"))),
        height_(x_.shape[0]),
        channels_(x_.shape[2]),
        length_(x_.shape[1] * channels_),
        inner_(length_ - kMargin * channels_),
        pitch_((divide_up(length_ + kMargin * channels_, kLanes) + 1) * kLanes),
        share_(static_cast<float>(call.number("ssim_weight") / static_cast<double>((height_ - kMargin) * inner_))),
        l1_share_(static_cast<float>(call.number("l1_weight") / static_cast<double>(height_ * length_))),
        memory_(kLines * pitch_) {
    std::fill_n(memory_.data(), kLines * pitch_, 0.0F);
  }

  // Returns the part of the sum from the strip's pixels, and the windows whose top row is in it.
  // `gradient` may be null.
  float sweep(Index begin, Index end, float* gradient) {
    const Index first = gradient ? std::max<Index>(begin - kMargin, 0) : begin;
    for (Index row = first; row < std::min(first + kMargin, height_); ++row) read(row);
    double total = 0, distance = 0;
    for (Index row = first; row < end; ++row) {
      const bool has_windows = row + kMargin < height_;
      if (has_windows) {
        read(row + kMargin);
        const float sum = compare(row);
        if (row >= begin) total += sum;
      }
      if (row >= begin) distance += measure(row);
      if (!gradient) continue;
      for (Index part = 0; part < 3; ++part) {
        if (has_windows) {
          across(line(kSlopes + part), ring(kSpread, part, row), length_);
        } else {
          std::fill_n(ring(kSpread, part, row), length_, 0.0F);
        }
      }
      if (row >= begin) differentiate(row, gradient + row * length_);
    }
    return static_cast<float>(total * share_ + distance * l1_share_);
  }

 private:
  // The first line of each stage: four sums of a row, their rings, their means, three slopes, and the slopes' rings.
  static constexpr Index kRow = 0, kBlurred = 4, kMeans = kBlurred + 4 * kWindow, kSlopes = kMeans + 4;
  static constexpr Index kSpread = kSlopes + 3, kLines = kSpread + 3 * kWindow;

  float* line(Index number) const { return memory_.data() + number * pitch_; }
  float* ring(Index stage, Index part, Index row) const { return line(stage + part * kWindow + row % kWindow); }

  // The weighted sum of eleven lines. It writes whole vectors, for which every line has room.
  template <typename Source>
  JAXGS_INLINE void weigh(const Source& source, float* to, Index count) const {
    const float* from[kWindow];
    Floats taps[kWindow / 2 + 1];
    for (Index i = 0; i < kWindow; ++i) from[i] = source(i);
    for (Index i = 0; i <= kWindow / 2; ++i) taps[i] = all(taps_[i]);
    for (Index at = 0; at < count; at += kLanes) {
      Floats sum = taps[kWindow / 2] * load(from[kWindow / 2] + at);
      for (Index i = 0; i < kWindow / 2; ++i) {
        sum = fma(taps[i], load(from[i] + at) + load(from[kMargin - i] + at), sum);
      }
      store(sum, to + at);
    }
  }
  void across(const float* from, float* to, Index count) const {
    weigh([&](Index i) { return from + i * channels_; }, to, count);
  }
  void down(Index stage, Index part, Index top, Index count) const {
    weigh([&](Index i) { return ring(stage, part, top + i); }, line(kMeans + part), count);
  }

  // Puts a row of each image in the first two lines, which end in zeros.
  void fetch(Index row) {
    std::copy_n(&x_[row * length_], length_, line(kRow));
    if (y_.data) {
      std::copy_n(&y_[row * length_], length_, line(kRow + 1));
    } else {
      const std::uint8_t* bytes = &y_bytes_[row * length_];
      std::transform(bytes, bytes + length_, line(kRow + 1), [](float byte) { return byte * (1 / 255.0F); });
    }
  }

  // The sum of a row's distances. It leaves the row in the first two lines, for `differentiate`.
  float measure(Index row) {
    fetch(row);
    const float *x = line(kRow), *y = line(kRow + 1);
    Floats sums{};
    for (Index at = 0, count = length_; at < count; at += kLanes) sums += abs(load(x + at) - load(y + at));
    return sum_lanes(sums);
  }

  void read(Index row) {
    fetch(row);
    float* const lines = line(kRow);
    for (Index at = 0, pitch = pitch_, count = length_; at < count; at += kLanes) {
      const Floats x = load(lines + at), y = load(lines + pitch + at);
      store(x * x + y * y, lines + 2 * pitch + at), store(x * y, lines + 3 * pitch + at);
    }
    for (Index part = 0; part < 4; ++part) across(line(kRow + part), ring(kBlurred, part, row), inner_);
  }

  // Sums a row of windows, and leaves their slopes in the means of x, x² and xy between margins of zeros.
  float compare(Index top) {
    for (Index part = 0; part < 4; ++part) down(kBlurred, part, top, inner_);
    const float *const means = line(kMeans), c1 = c1_, c2 = c2_;
    float* const slopes = line(kSlopes) + kMargin * channels_;
    Floats sums{};
    for (Index at = 0, pitch = pitch_, count = inner_; at < count; at += kLanes) {
      const Mask inside = by_lane<Ints>([](int lane) { return lane; }) < static_cast<std::int32_t>(count - at);
      const Floats x = load(means + at), y = load(means + pitch + at);
      const Floats cross = x * y, level = x * x + y * y;
      const Floats a = 2 * cross + c1, b = 2 * (load(means + 3 * pitch + at) - cross) + c2;
      const Floats c = level + c1, d = load(means + 2 * pitch + at) - level + c2;
      const Floats inverse = only(inside, 1 / (c * d)), value = a * b * inverse;
      sums += value;
      store((y * (b - a) + x * value * (c - d)) * inverse, slopes + at);
      store(-value * c * inverse, slopes + pitch + at);
      store(a * inverse, slopes + 2 * pitch + at);
    }
    return sum_lanes(sums, sums, sums, sums)[0];
  }

  // The ring holds the eleven rows of windows that cover this row, with zeros for those above the image.
  void differentiate(Index row, float* __restrict to) const {
    for (Index part = 0; part < 3; ++part) down(kSpread, part, row + 1, length_);
    const float *x = line(kRow), *y = line(kRow + 1), factor = 2 * share_, l1_share = l1_share_;
    const float *plain = line(kMeans), *d_square = line(kMeans + 1), *d_product = line(kMeans + 2);
    for (Index at = 0, count = length_; at < count; ++at) {
      const auto sign = static_cast<float>((x[at] > y[at]) - (x[at] < y[at]));
      to[at] = factor * (plain[at] + x[at] * d_square[at] + y[at] * d_product[at]) + l1_share * sign;
    }
  }

  Array<const float> x_, y_;
  Array<const std::uint8_t> y_bytes_;  // the second image, if `y_` is empty
  Array<const float> taps_;
  float c1_, c2_;
  Index height_, channels_, length_, inner_, pitch_;
  float share_, l1_share_;
  Scratch<float> memory_;
};

}  // namespace

JAXGS_KERNEL(ssim) {
  const Array<float> sums = call.output<float>("sums"), gradient = call.output<float>("d_image");
  const Index height = call.input<float>("image").shape[0];
  parallel(call, sums.size, [&](Index strip) {
    const Index begin = strip * height / sums.size, end = (strip + 1) * height / sums.size;
    sums[strip] = Similarity(call).sweep(begin, end, gradient.size ? gradient.data : nullptr);
  });
}

}  // namespace jaxgs

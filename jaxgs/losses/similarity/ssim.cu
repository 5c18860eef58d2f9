// A weighted sum of two images' structural similarity and their mean distance (L1), and its gradient in the first
// image, in one sweep. xla.py has the formula.
//
// A warp takes one channel of a strip of 32 windows across, and goes down it row by row. A window is named by its
// top left pixel. A blur across goes through shared memory, and a blur down stays in each lane's registers.
// A pixel's gradient comes from the eleven windows to its left and above, so with kGradient a warp also works out
// ten columns and rows of windows that are another's.
//
// Constants: kHeight, kWidth, kChannels; kStripRows; kC1, kC2; kTap0 to kTap5, up to the window's middle; kGradient;
// kSsimWeight, kL1Weight; and kBytes, which says that the second image is `other_bytes`.
#include "_cuda/warp.h"

namespace jaxgs {

struct Arrays {
  const float *image, *other;
  const unsigned char* other_bytes;
  float* sums;  // each warp's part of the mean
  float* d_image;
};

constexpr int kMargin = 10, kOverlap = kGradient ? kMargin : 0, kOwnColumns = kWarp - kOverlap;
constexpr int kStripsAcross = divide_up(kWidth, kOwnColumns), kWarps = kThreads / kWarp;
constexpr float kShare = kSsimWeight / (1.0 * (kHeight - kMargin) * (kWidth - kMargin) * kChannels);
constexpr float kL1Share = kL1Weight / (1.0 * kHeight * kWidth * kChannels);

__forceinline__ float tap(int i) {
  const float taps[] = {kTap0, kTap1, kTap2, kTap3, kTap4, kTap5};
  return taps[i <= kMargin / 2 ? i : kMargin - i];
}

// Takes one row's value after another, and returns the weighted sum of the last eleven.
class BlurDown {
 public:
  __forceinline__ float operator()(float value) {
    const float complete = fmaf(tap(0), value, partial_[0]);
#pragma unroll
    for (int i = 1; i < kMargin; ++i) partial_[i - 1] = fmaf(tap(i), value, partial_[i]);
    partial_[kMargin - 1] = tap(kMargin) * value;
    return complete;
  }

 private:
  float partial_[kMargin] = {};  // the sums so far of the ten results to come
};

__forceinline__ void run(int block, const Arrays& arrays) {
  __shared__ float2 all_pixels[kWarps][kWarp + kMargin];
  __shared__ float4 all_slopes[kWarps][kWarp];
  float2* const pixels = all_pixels[warp()];
  float4* const slopes = all_slopes[warp()];
  // The warps of a block take the channels of one strip, which lie side by side in memory.
  const int index = block * kWarps + warp(), channel = index % kChannels, strip = index / kChannels;
  const int left = strip % kStripsAcross * kOwnColumns, top = strip / kStripsAcross * kStripRows;
  const int bottom = top + kStripRows < kHeight ? top + kStripRows : kHeight, window = left - kOverlap + lane();
  const auto at = [&](int row, int column) { return (Index{row} * kWidth + column) * kChannels + channel; };
  const auto read = [&](int row, int column) {
    const bool inside = row >= 0 && row < kHeight && column >= 0 && column < kWidth;
    if (!inside) return float2{};
    // Without the minimum the product could fuse with a difference, unrounded, and white would not equal white.
    const Index i = at(row, column);
    return float2{arrays.image[i], kBytes ? fminf(arrays.other_bytes[i] * (1 / 255.0F), 1) : arrays.other[i]};
  };

  BlurDown down[4], spread[3];
  float total = 0, distance = 0;
  for (int row = top - kOverlap; top < bottom && row < bottom + kMargin; ++row) {
    const float2 own = pixels[lane()] = read(row, window);
    if (kL1Weight != 0 && row >= top && row < bottom && lane() >= kOverlap) distance += fabsf(own.x - own.y);
    if (lane() < kMargin) pixels[kWarp + lane()] = read(row, window + kWarp);
    __syncwarp();  // the row is complete
    float x = 0, y = 0, squares = 0, product = 0;
#pragma unroll
    for (int i = 0; i <= kMargin; ++i) {
      const float2 pixel = pixels[lane() + i];
      const float weighted_x = tap(i) * pixel.x, weighted_y = tap(i) * pixel.y;
      x += weighted_x, y += weighted_y, product = fmaf(weighted_x, pixel.y, product);
      squares = fmaf(weighted_x, pixel.x, fmaf(weighted_y, pixel.y, squares));
    }
    x = down[0](x), y = down[1](y), squares = down[2](squares), product = down[3](product);

    const int done = row - kMargin;  // the row of windows that is now complete, and so is its pixels' gradient
    const bool fits = done >= 0 && row < kHeight && window >= 0 && window + kMargin < kWidth;
    const float cross = x * y, level = x * x + y * y;
    const float a = 2 * cross + kC1, b = 2 * (product - cross) + kC2, c = level + kC1, d = squares - level + kC2;
    const float inverse = 1 / (c * d), value = a * b * inverse;
    if (fits && done >= top && lane() >= kOverlap) total += value;
    if (kGradient) {  // half the value's derivatives by the means of x and xy, and the whole one by that of x²
      const float d_mean = (y * (b - a) + x * value * (c - d)) * inverse;
      slopes[lane()] = fits ? float4{d_mean, -value * c * inverse, a * inverse} : float4{};
    }
    __syncwarp();  // the slopes are complete, and the row is no longer read
    if (!kGradient || lane() >= kOwnColumns) continue;

    float d_mean = 0, d_square = 0, d_product = 0;
#pragma unroll
    for (int i = 0; i <= kMargin; ++i) {
      const float4 slope = slopes[lane() + i];
      d_mean = fmaf(tap(i), slope.x, d_mean), d_square = fmaf(tap(i), slope.y, d_square);
      d_product = fmaf(tap(i), slope.z, d_product);
    }
    d_mean = spread[0](d_mean), d_square = spread[1](d_square), d_product = spread[2](d_product);
    if (done < top || left + lane() >= kWidth) continue;
    const float2 pixel = read(done, left + lane());
    const float d_distance = pixel.x > pixel.y ? kL1Share : pixel.x < pixel.y ? -kL1Share : 0;
    const float d_similarity = 2 * kShare * (d_mean + pixel.x * d_square + pixel.y * d_product);
    arrays.d_image[at(done, left + lane())] = d_similarity + d_distance;
  }
  total = sum_lanes(total * kShare + distance * kL1Share);
  if (lane() == 0) arrays.sums[index] = total;
}

}  // namespace jaxgs

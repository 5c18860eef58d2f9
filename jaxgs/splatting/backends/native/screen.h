// The rasterizer's tiles. A vector of pixels is a small block, and a tile is 8 × 8 blocks, so that a set of
// blocks is one 64-bit word.
#pragma once

#include <algorithm>
#include <cstring>
#include <new>
#include <type_traits>
#include <vector>

#include "_native/parallel.h"
#include "chunk.h"

namespace jaxgs {

constexpr int kBlockWidth = kLanes == 4 ? 2 : 4, kBlockHeight = kLanes / kBlockWidth;
constexpr int kSide = 8, kBlocks = kSide * kSide;
constexpr int kTileWidth = kSide * kBlockWidth, kTileHeight = kSide * kBlockHeight;

struct Screen {
  Index width, height, columns, rows;

  Screen(Index width, Index height)
      : width(width), height(height), columns(divide_up(width, kTileWidth)), rows(divide_up(height, kTileHeight)) {}

  Index tiles() const { return columns * rows; }
};

// One column of a row-major array: a value of the Gaussians, or a channel of an image.
template <typename T>
struct Column {
  T* first;
  Index stride;

  JAXGS_INLINE T& operator[](Index row) const { return first[row * stride]; }
};

// The columns of the arrays of this name, whose last axis is `axis`.
template <typename T>
std::vector<Column<T>> columns_of(const std::vector<Buffer>& buffers, std::string_view name, int axis) {
  std::vector<Column<T>> columns;
  for (const Buffer& buffer : buffers) {
    if (buffer.name != name) continue;
    const Array<T> array = buffer.as<T>();
    for (Index c = 0; c < array.shape[axis]; ++c) columns.push_back({array.data + c, array.shape[axis]});
  }
  return columns;
}

// The same for one tangent, in arrays that have a leading axis of tangents before those axes.
template <typename T>
std::vector<Column<T>> tangent_columns_of(const std::vector<Buffer>& buffers, std::string_view name, int axis,
                                          Index tangent) {
  std::vector<Buffer> parts;
  for (Buffer buffer : buffers) {
    if (buffer.name != name) continue;
    buffer.bytes.size /= *buffer.bytes.shape++;
    buffer.bytes.data += tangent * buffer.bytes.size;
    parts.push_back(buffer);
  }
  return columns_of<T>(parts, name, axis);
}

class Tile {
 public:
  const Index number, left, top;

  Tile(const Screen& screen, Index number)
      : number(number),
        left(number % screen.columns * kTileWidth),
        top(number / screen.columns * kTileHeight),
        screen_(screen) {
    const Floats across = by_lane([](int lane) { return static_cast<float>(lane % kBlockWidth); });
    const Floats down = by_lane([](int lane) { return static_cast<float>(lane - lane % kBlockWidth) / kBlockWidth; });
    for (Index i = 0; i < kSide; ++i) {
      x_[i] = across + (static_cast<float>(left + i * kBlockWidth) + 0.5F);
      y_[i] = down + (static_cast<float>(top + i * kBlockHeight) + 0.5F);
    }
  }

  // The centres of a block's pixels.
  JAXGS_INLINE Floats x(unsigned block) const { return x_[block % kSide]; }
  JAXGS_INLINE Floats y(unsigned block) const { return y_[block / kSide]; }

  // Where a block begins in an array of [tiles, blocks, lanes].
  Index offset(unsigned block) const { return (number * kBlocks + block) * kLanes; }

  // The place of a block's pixel in the image, or -1 if it lies past the edge.
  Index pixel(unsigned block, int lane) const {
    const Index x = left + Index{block % kSide} * kBlockWidth + lane % kBlockWidth;
    const Index y = top + Index{block / kSide} * kBlockHeight + lane / kBlockWidth;
    return x < screen_.width && y < screen_.height ? y * screen_.width + x : -1;
  }

  Mask in_image(unsigned block) const {
    return (x(block) < static_cast<float>(screen_.width)) & (y(block) < static_cast<float>(screen_.height));
  }

  // Copies a channel of an image to a vector for each block, with zeros past the image's edge. The first block's is
  // `first`, and the others follow at distances of `stride` vectors.
  template <typename T, typename Vector>
  void read(Column<T> image, Vector& first, Index stride = 1) const {
    // `first` may be a member of a struct in an array. Without `launder`, GCC takes the others to lie out of bounds.
    Vector* const vectors = std::launder(&first);
    if (!whole()) each_bit(~Bits{0}, [&](unsigned block) { vectors[block * stride] = Vector{}; });
    each_pixel(image, vectors, stride,
               [](void* lanes, const void* pixels, auto bytes) { std::memcpy(lanes, pixels, bytes); });
  }

  template <typename T, typename Vector>
  void write(Column<T> image, const Vector& first, Index stride = 1) const {
    each_pixel(image, &first, stride,
               [](const void* lanes, void* pixels, auto bytes) { std::memcpy(pixels, lanes, bytes); });
  }

 private:
  bool whole() const { return left + kTileWidth <= screen_.width && top + kTileHeight <= screen_.height; }

  // Calls copy(lanes, pixels, bytes) for runs of pixels that lie side by side both in the image and in a vector.
  template <typename T, typename Vector, typename Copy>
  JAXGS_INLINE void each_pixel(Column<T> image, Vector* vectors, Index stride, const Copy& copy) const {
    using Lane = std::conditional_t<std::is_const_v<Vector>, const T, std::remove_const_t<T>>;
    const Index width = std::min<Index>(kTileWidth, screen_.width - left);
    const Index height = std::min<Index>(kTileHeight, screen_.height - top);
    for (Index y = 0; y < height; ++y) {
      T* const pixels = &image[(top + y) * screen_.width + left];
      Lane* const row =
          reinterpret_cast<Lane*>(vectors + y / kBlockHeight * kSide * stride) + y % kBlockHeight * kBlockWidth;
      const auto run = [&](Index x, std::size_t count) JAXGS_LAMBDA {
        copy(row + x / kBlockWidth * stride * kLanes + x % kBlockWidth, pixels + x * image.stride, count * sizeof(T));
      };
      if (width < kTileWidth) {
        for (Index x = 0; x < width; ++x) run(x, 1);
      } else if (image.stride == 1) {
#pragma GCC unroll 8
        for (Index x = 0; x < kTileWidth; x += kBlockWidth) run(x, kBlockWidth);
      } else {
#pragma GCC unroll 32
        for (Index x = 0; x < kTileWidth; ++x) run(x, 1);
      }
    }
  }

  Screen screen_;
  Floats x_[kSide], y_[kSide];
};

}  // namespace jaxgs

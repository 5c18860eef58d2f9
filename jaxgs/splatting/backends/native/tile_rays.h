// The rays of a tile's pixels. `Layers.rays` in backends/record.py describes their planes.
#pragma once

#include <vector>

#include "screen.h"

namespace jaxgs {

// The call's planes of this name, of which there may be none. If they have a leading axis of tangents, then those of
// one.
template <typename T>
std::vector<Column<T>> planes_of(const std::vector<Buffer>& buffers, std::string_view name, Index tangent = 0) {
  std::vector<Column<T>> planes;
  for (const Buffer& buffer : buffers) {
    if (buffer.name != name) continue;
    const Array<T> plane = buffer.as<T>();
    planes.push_back({plane.data + tangent * (plane.size / plane.shape[0]), 1});
  }
  return planes;
}

// A ray for each block. It also serves for their tangents and gradients.
class TileRays {
 public:
  // The numbers that have no plane are those of the ray through the pixel's centre, or for a derivative 0.
  template <typename T>
  TileRays(const Tile& tile, const std::vector<Column<T>>& planes, bool is_derivative = false)
      : has_origin_(planes.size() > 3) {
    for (unsigned block = 0; block < kBlocks; ++block) {
      directions_[block] = is_derivative ? Vector<3>{} : through_pixel(tile.x(block), tile.y(block)).direction;
    }
    for (std::size_t i = 0; i < planes.size(); ++i) tile.read(planes[i], first_of(i), kStride);
  }

  void write(const Tile& tile, const std::vector<Column<float>>& planes) {
    for (std::size_t i = 0; i < planes.size(); ++i) tile.write(planes[i], first_of(i), kStride);
  }

  JAXGS_INLINE Ray operator[](unsigned block) const {
    return {directions_[block], has_origin_ ? origins_[block] : Vector<3>{}, has_origin_};
  }

  JAXGS_INLINE void add(unsigned block, float factor, const Ray& ray) {
    for (int k = 0; k < 3; ++k) directions_[block][k] += factor * ray.direction[k];
    for (int k = 0; k < 3 && has_origin_; ++k) origins_[block][k] += factor * ray.origin[k];
  }

 private:
  static constexpr Index kStride = kVectorsIn<Vector<3>>;

  Floats& first_of(std::size_t plane) { return (plane < 3 ? directions_ : origins_)[0][static_cast<int>(plane % 3)]; }

  Vector<3> directions_[kBlocks], origins_[kBlocks];
  bool has_origin_;
};

}  // namespace jaxgs

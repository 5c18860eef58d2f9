// What both directions of the projection compute, with a Gaussian in each lane. The formulas and their reasons are
// in jaxgs/splatting/projection.py.
#pragma once

#include <algorithm>
#include <array>

#include "blend.h"
#include "harmonics.h"
#include "lenses.h"

namespace jaxgs {

constexpr float kBlur = 0.3F;
constexpr Index kGaussiansPerTask = 2048;  // fixed, because the camera's gradient is summed task by task
constexpr float kConicToExponent[3] = {-0.5F * kLog2E, -kLog2E, -0.5F * kLog2E};

template <std::size_t kSize>
using Vector = std::array<Floats, kSize>;

template <std::size_t kSize>
JAXGS_INLINE Floats dot(const Vector<kSize>& a, const Vector<kSize>& b) {
  Floats sum = a[0] * b[0];
  for (std::size_t i = 1; i < kSize; ++i) sum += a[i] * b[i];
  return sum;
}

JAXGS_INLINE Vector<3> cross(const Vector<3>& a, const Vector<3>& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

// A vector scaled to length 1, or zero.
template <std::size_t kSize>
struct Unit {
  Vector<kSize> direction;
  Mask nonzero;

  JAXGS_INLINE explicit Unit(const Vector<kSize>& vector) : largest_{} {
    // Dividing first keeps the squares of very long and very short vectors in range.
    for (const Floats& component : vector) largest_ = max(abs(component), largest_);
    nonzero = largest_ > 0;
    largest_ = nonzero ? largest_ : all(1.0F);
    for (std::size_t i = 0; i < kSize; ++i) direction[i] = vector[i] / largest_;
    factor_ = 1 / sqrt(nonzero ? dot(direction, direction) : all(1.0F));
    for (Floats& component : direction) component *= factor_;
  }

  // The gradient of the vector, from that of the direction.
  JAXGS_INLINE Vector<kSize> pull_back(Vector<kSize> gradient) const {
    const Floats along = dot(gradient, direction);
    for (std::size_t i = 0; i < kSize; ++i) gradient[i] = (gradient[i] - along * direction[i]) * factor_ / largest_;
    return gradient;
  }

 private:
  Floats largest_, factor_;
};

// Up to `kLanes` consecutive rows. Lanes past the last read it again, and write nothing.
class Rows {
 public:
  Rows(Index first, Index end) : first_(first), count_(std::min<Index>(kLanes, end - first)) {}

  JAXGS_INLINE Mask present() const {
    return by_lane<Ints>([](int lane) { return lane; }) < static_cast<std::int32_t>(count_);
  }

  template <typename T>
  JAXGS_INLINE void read(const T* array, Index width, Floats* columns) const {
    const T* rows = array + first_ * width;
    Index c = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (; count_ == kLanes && c + 4 <= width; c += 4) load_transposed(rows + c, width, columns + c);
    }
    for (; c < width; ++c) {
      const auto element = [&](Index lane) { return static_cast<float>(rows[lane * width + c]); };
      columns[c] = count_ == kLanes ? by_lane(element)
                                    : by_lane([&](Index lane) { return element(std::min(lane, count_ - 1)); });
    }
  }
  template <std::size_t kWidth, typename T>
  JAXGS_INLINE Vector<kWidth> read(const T* array) const {
    Vector<kWidth> columns;
    read(array, kWidth, columns.data());
    return columns;
  }

  // Rows that are not `kept` become 0.
  JAXGS_INLINE void write(Mask kept, const Floats* columns, Index width, float* array) const {
    float* rows = array + first_ * width;
    Index c = 0;
    for (; count_ == kLanes && c + 4 <= width; c += 4) {
      const Floats four[] = {only(kept, columns[c]), only(kept, columns[c + 1]), only(kept, columns[c + 2]),
                             only(kept, columns[c + 3])};
      store_transposed(four, rows + c, width);
    }
    for (; c < width; ++c) {
      const Floats column = only(kept, columns[c]);
      if (count_ == kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) rows[lane * width + c] = column[lane];
      } else {
        for (int lane = 0; lane < count_; ++lane) rows[lane * width + c] = column[lane];
      }
    }
  }
  template <std::size_t kWidth>
  JAXGS_INLINE void write(Mask kept, const Vector<kWidth>& columns, float* array) const {
    write(kept, columns.data(), kWidth, array);
  }

  void clear(Index width, float* array) const { std::fill_n(array + first_ * width, count_ * width, 0.0F); }

 private:
  Index first_, count_;
};

// The inputs and settings that both directions start with.
struct Scene {
  const float *means, *quats, *log_scales, *opacity_logits;
  Array<const float> sh;
  Index count, sh_width;
  Camera camera;
  Harmonics harmonics;
  bool antialias;

  explicit Scene(const Call& call)
      : means(call.input<float>(0).data),
        quats(call.input<float>(1).data),
        log_scales(call.input<float>(2).data),
        opacity_logits(call.input<float>(3).data),
        sh(call.input<float>(4)),
        count(sh.shape[0]),
        sh_width(3 * sh.shape[1]),
        camera(call, call.input<float>(5).data, call.input<float>(6).data),
        harmonics(static_cast<int>(std::clamp<Index>(call.integer("sh_degree"), 0, kMaxDegree))),
        antialias(call.integer("antialias") != 0) {
    if (sh.shape[1] < harmonics.count || sh.shape[1] > kMaxHarmonics) throw std::invalid_argument("sh has a wrong K");
  }

  JAXGS_INLINE Vector<3> camera_space(const Vector<3>& mean) const {
    Vector<3> point;
    for (int j = 0; j < 3; ++j) {
      const float* row = camera.rotation[j];
      point[j] = row[0] * mean[0] + row[1] * mean[1] + row[2] * mean[2] + camera.translation[j];
    }
    return point;
  }

  JAXGS_INLINE Unit<3> view_direction(const Vector<3>& mean) const {
    Vector<3> ray;
    for (int k = 0; k < 3; ++k) {
      ray[k] = camera.model == Model::kOrtho ? all(camera.rotation[2][k]) : mean[k] - camera.position[k];
    }
    return Unit<3>(ray);
  }

  // The colour before it is clamped at 0.
  template <typename Number>
  JAXGS_INLINE Vector<3> color(const Number* basis, const Floats* coefficients) const {
    Vector<3> sum{};
    for (int k = 0; k < harmonics.count; ++k) {
      for (int c = 0; c < 3; ++c) sum[c] += value_of(basis[k]) * coefficients[3 * k + c];
    }
    return {0.5F + sum[0], 0.5F + sum[1], 0.5F + sum[2]};
  }
};

// The covariance on the screen is M Mᵀ, where M = J W R S has the rows u and v.
struct Footprint {
  Unit<4> quat;
  Vector<3> scales, axes[3];  // an axis is a column of R
  Vector<3> turned[2];        // the rows of J W, at a focal length of 1
  Vector<3> u, v, normal;
  Floats xx, yy, sharp, inverse;  // the variances, the determinant before the blur, and 1 over it after
  Vector<3> conic;

  template <typename Number>
  JAXGS_INLINE Footprint(const Scene& scene, const Rows& rows, const Lens<Number>& lens)
      : quat(rows.read<4>(scene.quats)), scales(rows.read<3>(scene.log_scales)) {
    const auto& [w, x, y, z] = quat.direction;
    axes[0] = {1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)};
    axes[1] = {2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)};
    axes[2] = {2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)};
    for (int i = 0; i < 2; ++i) {
      turned[i] = {};
      for (int j = 0; j < 3; ++j) {
        for (int k = 0; k < 3; ++k) turned[i][k] += value_of(lens.jacobian[i][j]) * scene.camera.rotation[j][k];
      }
    }
    for (int a = 0; a < 3; ++a) {
      scales[a] = exp(scales[a]);
      u[a] = scene.camera.focal[0] * dot(turned[0], axes[a]) * scales[a];
      v[a] = scene.camera.focal[1] * dot(turned[1], axes[a]) * scales[a];
    }
    normal = cross(u, v);
    xx = dot(u, u), yy = dot(v, v), sharp = dot(normal, normal);
    inverse = 1 / (sharp + kBlur * (xx + yy) + kBlur * kBlur);
    xx += kBlur, yy += kBlur;
    conic = {yy * inverse, -dot(u, v) * inverse, xx * inverse};
  }
};

}  // namespace jaxgs

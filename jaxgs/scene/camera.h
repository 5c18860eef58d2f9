// The camera of camera.py. Its `Scalar` is a float, or a dual number if the camera moves.
#pragma once

#include "_common/vectors.h"
#include "distortion.h"
#include "shutter.h"

namespace jaxgs {

enum class Model : unsigned char { kPinhole, kFisheye, kOrtho, kEquirect };

// All that is static.
struct CameraKind {
  Model model;
  float size[2], near, far, blur;
  int distortion_terms;  // 0 if it has no distortion
  bool rolling;

  JAXGS_INLINE float time_per_row() const { return size[1] > 1 ? 1 / (size[1] - 1) : 1; }
};

// A camera's numbers, counted as `camera_numbers` in lenses.py lays them out. Its derivatives have that layout.
struct CameraNumbers {
  // Where each part starts. A simple camera has only the first two.
  static constexpr int kViewmat = 0, kIntrinsics = 12, kDistortion = 18, kTurn = 26, kShift = 29, kPosition = 32;
  static constexpr int kFold = 35, kMiddle = 36, kCount = 39;

  const float *viewmat, *intrinsics;
  const float* optics;           // all the rest, or null
  const float* cells = nullptr;  // `lens_numbers` of outlines.py, if a projection needs them

  JAXGS_INLINE float operator()(int i) const {
    if (i < kIntrinsics) return viewmat[i];
    if (i < kDistortion) return intrinsics[i - kIntrinsics];
    return optics[i - kDistortion];
  }
};

template <typename Scalar>
struct CameraOf : CameraKind {
  static constexpr float kMargin = 0.15F;  // of the image size: how far outside it the pinhole Jacobian still varies

  CameraNumbers numbers;
  Scalar linear[3][3] = {}, translation[3] = {};  // of the view matrix, which may scale as well as turn
  Scalar inverse_linear[3][3] = {};
  Scalar position[3] = {};  // halfway through the picture, if the shutter rolls
  Scalar focal[2][2] = {}, inverse_focal[2][2] = {}, principal[2] = {};  // as in intrinsics.py
  Scalar low_edge[2] = {}, high_edge[2] = {};  // of the margin, in pixels from the principal point
  Distortion<Scalar> distortion = {};
  Motion<Scalar> motion = {};
  float middle = 0, middle_cosine = 0, middle_sine = 0;  // the azimuth at the middle of a panorama

  JAXGS_INLINE CameraOf(const CameraKind& kind, const CameraNumbers& numbers) : CameraOf(kind, numbers, numbers) {}

  // number(i) is numbers(i) as a `Scalar`.
  template <typename Numbers>
  JAXGS_INLINE CameraOf(const CameraKind& kind, const CameraNumbers& numbers, const Numbers& number)
      : CameraKind(kind), numbers(numbers) {
    read_viewmat(number);
    read_intrinsics(number);
    if (distortion_terms > 0) read_distortion(number);
    if (rolling) read_motion(number);
    if (model == Model::kEquirect) {
      middle = numbers(CameraNumbers::kMiddle);
      middle_cosine = numbers(CameraNumbers::kMiddle + 1);
      middle_sine = numbers(CameraNumbers::kMiddle + 2);
    }
  }

  // The same camera without its tangents.
  JAXGS_INLINE CameraOf<float> at_rest() const { return {*this, numbers}; }

  JAXGS_INLINE Scalar focal_determinant() const { return focal[0][0] * focal[1][1] - focal[0][1] * focal[1][0]; }

  // Entry i of the focal matrix times (x, y).
  template <typename Number>
  JAXGS_INLINE Number times_focal(int i, const Number& x, const Number& y) const {
    return focal[i][0] * x + focal[i][1] * y;
  }

  // A direction of the world, in the camera's frame.
  template <typename Number>
  JAXGS_INLINE Vector<3, Number> turned(const Vector<3, Number>& vector) const {
    Vector<3, Number> seen;
    for (int j = 0; j < 3; ++j)
      seen[j] = linear[j][0] * vector[0] + linear[j][1] * vector[1] + linear[j][2] * vector[2];
    return seen;
  }

  template <typename Number>
  JAXGS_INLINE Vector<3, Number> from_world(const Vector<3, Number>& mean) const {
    Vector<3, Number> point = turned(mean);
    for (int j = 0; j < 3; ++j) point[j] += translation[j];
    return point;
  }

  // The direction in which the camera sees a mean, in the world and of any length.
  template <typename Number>
  JAXGS_INLINE Vector<3, Number> view_ray(const Vector<3, Number>& mean) const {
    Vector<3, Number> ray;
    for (int k = 0; k < 3; ++k) {
      ray[k] = model == Model::kOrtho ? as<Number>(inverse_linear[k][2]) : mean[k] - position[k];
    }
    return ray;
  }

 private:
  // A singular matrix, such as the zeros that pad a batch, gets a finite inverse.
  static JAXGS_INLINE Scalar safe_inverse(const Scalar& determinant) {
    return value_of(determinant) == 0 ? as<Scalar>(1) : 1 / determinant;
  }

  template <typename Numbers>
  JAXGS_INLINE void read_viewmat(const Numbers& number) {
    JAXGS_UNROLL
    for (int j = 0; j < 3; ++j) {
      for (int k = 0; k < 3; ++k) linear[j][k] = number(CameraNumbers::kViewmat + 4 * j + k);
      translation[j] = number(CameraNumbers::kViewmat + 4 * j + 3);
    }
    JAXGS_UNROLL
    for (int j = 0; j < 3; ++j) {
      const Scalar *a = linear[(j + 1) % 3], *b = linear[(j + 2) % 3];
      JAXGS_UNROLL
      for (int k = 0; k < 3; ++k) {
        inverse_linear[k][j] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
      }
    }
    Scalar determinant{};
    for (int k = 0; k < 3; ++k) determinant += linear[0][k] * inverse_linear[k][0];
    const Scalar factor = safe_inverse(determinant);
    JAXGS_UNROLL
    for (int k = 0; k < 3; ++k) {
      for (int j = 0; j < 3; ++j) inverse_linear[k][j] *= factor;
      for (int j = 0; j < 3; ++j) position[k] -= inverse_linear[k][j] * translation[j];
    }
  }

  template <typename Numbers>
  JAXGS_INLINE void read_intrinsics(const Numbers& number) {
    JAXGS_UNROLL
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 2; ++j) focal[i][j] = number(CameraNumbers::kIntrinsics + 3 * i + j);
      principal[i] = number(CameraNumbers::kIntrinsics + 3 * i + 2);
      low_edge[i] = -kMargin * size[i] - principal[i];
      high_edge[i] = (1 + kMargin) * size[i] - principal[i];
    }
    const Scalar factor = safe_inverse(focal_determinant());
    for (int i = 0; i < 2; ++i) {
      inverse_focal[i][i] = factor * focal[1 - i][1 - i];
      inverse_focal[i][1 - i] = -factor * focal[i][1 - i];
    }
  }

  // The terms come in OpenCV's order, with zeros for those that were not given.
  template <typename Numbers>
  JAXGS_INLINE void read_distortion(const Numbers& number) {
    const auto term = [&](int i) { return number(CameraNumbers::kDistortion + i); };
    const float fold = numbers(CameraNumbers::kFold);
    if (model == Model::kFisheye) {
      distortion = {{term(0), term(1), term(2), term(3)}, {}, {}, {}, fold};
    } else {
      distortion = {{term(0), term(1), term(4), {}}, {term(5), term(6), term(7)}, term(2), term(3), fold};
    }
  }

  template <typename Numbers>
  JAXGS_INLINE void read_motion(const Numbers& number) {
    JAXGS_UNROLL
    for (int k = 0; k < 3; ++k) {
      motion.turn[k] = number(CameraNumbers::kTurn + k);
      motion.shift[k] = number(CameraNumbers::kShift + k);
      position[k] = number(CameraNumbers::kPosition + k);
    }
  }
};
using Camera = CameraOf<float>;

template <int kTangents>
using MovingCamera = CameraOf<Dual<kTangents, float>>;

// The camera as it moves along some tangents. tangent(t, i) is how fast its number i changes along tangent t.
template <int kTangents, typename Tangent>
JAXGS_INLINE MovingCamera<kTangents> moving(const Camera& camera, const Tangent& tangent) {
  const auto number = [&](int i) {
    return make_dual<kTangents>(camera.numbers(i), [&](int t) { return tangent(t, i); });
  };
  return {camera, camera.numbers, number};
}

}  // namespace jaxgs

// The rolling shutter's motion of shutter.py.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

template <typename Scalar>
struct Motion {
  Scalar turn[3], shift[3];
};

// How far the camera has come at one time.
template <typename Scalar, typename Number>
class Turn {
 public:
  JAXGS_INLINE Turn(const Motion<Scalar>& motion, const Number& time) : motion_(motion), time_(time) {
    const Scalar* axis = motion.turn;
    const Number squared = (axis[0] * axis[0] + axis[1] * axis[1] + axis[2] * axis[2]) * (time * time);
    Number sinc = as<Number>(0), versine = sinc;
    JAXGS_UNROLL
    for (int k = kTerms - 1; k >= 0; --k) {
      sinc = 1.0F + -1 / static_cast<float>((2 * k + 2) * (2 * k + 3)) * (sinc * squared);
      versine = 1.0F + -1 / static_cast<float>((2 * k + 3) * (2 * k + 4)) * (versine * squared);
    }
    once_ = time * sinc, twice_ = 0.5F * (time * time * versine);
  }

  // A point of the first row's frame, in the camera's frame at this time.
  JAXGS_INLINE Vector<3, Number> seen(Vector<3, Number> point) const {
    for (int k = 0; k < 3; ++k) point[k] = point[k] - motion_.shift[k] * time_;
    return turned(point, once_);
  }

  JAXGS_INLINE Vector<3, Number> velocity(const Vector<3, Number>& seen) const {
    const Scalar* shift = motion_.shift;
    const auto moved = turned({as<Number>(shift[0]), as<Number>(shift[1]), as<Number>(shift[2])}, once_);
    const Vector<3, Number> spin = crossed(seen);
    return {spin[0] - moved[0], spin[1] - moved[1], spin[2] - moved[2]};
  }

  JAXGS_INLINE Vector<3, Number> ahead(const Vector<3, Number>& vector) const { return turned(vector, once_); }

  JAXGS_INLINE Vector<3, Number> back(const Number (&vector)[3]) const {
    return turned({vector[0], vector[1], vector[2]}, -once_);
  }

 private:
  static constexpr int kTerms = 10;

  JAXGS_INLINE Vector<3, Number> crossed(const Vector<3, Number>& v) const {
    const Scalar* axis = motion_.turn;
    return {axis[1] * v[2] - axis[2] * v[1], axis[2] * v[0] - axis[0] * v[2], axis[0] * v[1] - axis[1] * v[0]};
  }

  JAXGS_INLINE Vector<3, Number> turned(Vector<3, Number> vector, const Number& once) const {
    const Vector<3, Number> first = crossed(vector), second = crossed(first);
    for (int k = 0; k < 3; ++k) vector[k] = vector[k] + once * first[k] + twice_ * second[k];
    return vector;
  }

  const Motion<Scalar>& motion_;
  Number time_, once_, twice_;  // the last two are the factors of Rodrigues' formula
};

}  // namespace jaxgs

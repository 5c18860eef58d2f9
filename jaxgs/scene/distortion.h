// The lens distortion of distortion.py.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

template <typename Number>
struct Distorted {
  Number point[2];
  Number radial;      // the factor by which the point moved away from the axis
  Number xx, xy, yy;  // the Jacobian, which is symmetric
};

template <typename Scalar>
struct Distortion {
  Scalar numerator[4], denominator[3], p1, p2;
  float fold;  // the r² past which the model folds back

  template <typename Number>
  JAXGS_INLINE Distorted<Number> apply(const Number (&point)[2]) const {
    const Number &x = point[0], &y = point[1];
    const Number x2 = x * x, y2 = y * y, xy = x * y, squared = x2 + y2;
    const Vector<2, Number> above = polynomial(numerator, squared), below = polynomial(denominator, squared);
    const Number factor = 1 / below[0], radial = above[0] * factor;
    const Number slope = 2.0F * ((above[1] - radial * below[1]) * factor);
    return {
        {x * radial + 2 * p1 * xy + p2 * (squared + 2.0F * x2), y * radial + 2 * p2 * xy + p1 * (squared + 2.0F * y2)},
        radial,
        radial + slope * x2 + 2 * p1 * y + 6 * p2 * x,
        slope * xy + 2 * p1 * x + 2 * p2 * y,
        radial + slope * y2 + 6 * p1 * y + 2 * p2 * x};
  }

 private:
  // 1 + terms[0] · t + terms[1] · t² + ..., and its derivative.
  template <typename Number, int kTerms>
  static JAXGS_INLINE Vector<2, Number> polynomial(const Scalar (&terms)[kTerms], const Number& t) {
    Number value = as<Number>(terms[kTerms - 1]), slope = as<Number>(0);
    JAXGS_UNROLL
    for (int k = kTerms - 2; k >= 0; --k) slope = slope * t + value, value = terms[k] + value * t;
    return {1.0F + value * t, slope * t + value};
  }
};

}  // namespace jaxgs

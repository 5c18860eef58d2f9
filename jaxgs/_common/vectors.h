// Short vectors in space.
#pragma once

#include "dual.h"

namespace jaxgs {

template <int kSize, typename Number = Floats>
struct Vector {
  Number components[kSize];

  JAXGS_INLINE Number& operator[](int i) { return components[i]; }
  JAXGS_INLINE const Number& operator[](int i) const { return components[i]; }
};

template <int kSize, typename Number>
JAXGS_INLINE Vector<kSize> values_of(const Vector<kSize, Number>& vector) {
  Vector<kSize> values;
  for (int i = 0; i < kSize; ++i) values[i] = value_of(vector[i]);
  return values;
}

// The derivatives along tangent t.
template <int kSize, int kTangents>
JAXGS_INLINE Vector<kSize> tangents_of(const Vector<kSize, Dual<kTangents>>& vector, int t) {
  Vector<kSize> tangents;
  for (int i = 0; i < kSize; ++i) tangents[i] = vector[i].by[t];
  return tangents;
}

// A point as three variables. A function of them then has its Jacobian as its derivatives.
JAXGS_INLINE Vector<3, Dual<3>> variables(const Vector<3>& point) {
  Vector<3, Dual<3>> duals;
  for (int i = 0; i < 3; ++i) duals[i] = make_dual<3>(point[i], [i](int t) { return t == i ? 1.0F : 0.0F; });
  return duals;
}

template <int kSize>
JAXGS_INLINE void operator+=(Vector<kSize>& a, const Vector<kSize>& b) {
  for (int i = 0; i < kSize; ++i) a[i] += b[i];
}

template <int kSize, typename A, typename B>
JAXGS_INLINE auto dot(const Vector<kSize, A>& a, const Vector<kSize, B>& b) {
  auto sum = a[0] * b[0];
  for (int i = 1; i < kSize; ++i) sum += a[i] * b[i];
  return sum;
}

template <typename Number>
JAXGS_INLINE Vector<3, Number> cross(const Vector<3, Number>& a, const Vector<3, Number>& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

// A vector scaled to length 1, or zero.
template <int kSize, typename Number = Floats>
struct Unit {
  Vector<kSize, Number> direction;
  Mask nonzero;

  JAXGS_INLINE explicit Unit(const Vector<kSize, Number>& vector) : largest_{} {
    // Dividing first keeps the squares of very long and very short vectors in range.
    for (int i = 0; i < kSize; ++i) largest_ = max(abs(value_of(vector[i])), largest_);
    nonzero = largest_ > 0;
    largest_ = nonzero ? largest_ : all(1.0F);
    for (int i = 0; i < kSize; ++i) direction[i] = vector[i] / largest_;
    factor_ = 1 / sqrt(select(nonzero, dot(direction, direction), as<Number>(1)));
    for (int i = 0; i < kSize; ++i) direction[i] *= factor_;
  }

  // The gradient of the vector, from that of the direction.
  JAXGS_INLINE Vector<kSize> backward(Vector<kSize> gradient) const {
    const Floats along = dot(gradient, direction);
    for (int i = 0; i < kSize; ++i) gradient[i] = (gradient[i] - along * direction[i]) * (factor_ / largest_);
    return gradient;
  }

 private:
  Floats largest_;
  Number factor_;
};

}  // namespace jaxgs

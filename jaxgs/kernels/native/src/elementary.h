// Elementary functions of vectors, each to a few units in the last place.
#pragma once

#include <type_traits>

#include "simd.h"

namespace jaxgs {

// 0 or infinite a little before a float would be.
JAXGS_INLINE Floats exp(Floats x) {
  constexpr float kLow = -87, kHigh = 88, kLn2Head = 0.693359375F, kLn2Tail = -2.12194440e-4F;
  const Floats inside = clamp(x, kLow, kHigh);
  const Ints power = truncate(inside * kLog2E + 128.5F) - 128;
  const Floats rest = inside - to_floats(power) * kLn2Head - to_floats(power) * kLn2Tail;
  Floats series = all(1.0F);
  for (int n = 7; n > 0; --n) series = 1 + series * (rest * (1.0F / static_cast<float>(n)));
  return x <= kHigh ? only(x >= kLow, series * power_of_two(power)) : x * kInfinity;
}

// The natural logarithm of a positive, finite x.
JAXGS_INLINE Floats log(Floats x) {
  constexpr std::uint32_t kRootHalf = 0x3F3504F3, kFraction = 0x7FFFFF;
  const Words bits = bit_cast<Words>(x) - kRootHalf;
  const auto near_one = bit_cast<Floats>((bits & kFraction) + kRootHalf);
  const Floats s = (near_one - 1) / (near_one + 1);
  Floats series{};
  for (int n = 9; n > 0; n -= 2) series = series * (s * s) + 2.0F / static_cast<float>(n);
  return to_floats(bit_cast<Ints>(bits) >> 23) * kLn2 + s * series;
}

JAXGS_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(-x)); }

// For x, y ≥ 0. The angle is taken from the nearest of 0°, 45° and 90°.
JAXGS_INLINE Floats atan2(Floats y, Floats x) {
  constexpr float kQuarterPi = 0.7853981633974483F;
  const Mask steep = y > 2.4142135F * x, middle = y > 0.41421356F * x;
  const Floats t = steep ? -x / y : middle ? (y - x) / (y + x) : y / x;
  Floats series{};
  for (int n = 19; n > 0; n -= 2) series = 1.0F / static_cast<float>(n) - series * (t * t);
  return only(steep, all(kQuarterPi)) + only(middle, all(kQuarterPi)) + t * series;
}

// A value with its derivatives by three variables. Formulas written for any `Number` thus give their own Jacobians.
struct Dual {
  Floats value, by[3];

  static JAXGS_INLINE Dual variable(Floats value, int which) {
    Dual dual{value, {}};
    dual.by[which] = all(1.0F);
    return dual;
  }
  // A function of this number, from its result and its derivative.
  JAXGS_INLINE Dual through(Floats result, Floats slope) const {
    return {result, {slope * by[0], slope * by[1], slope * by[2]}};
  }
};

JAXGS_INLINE Dual operator+(const Dual& a, const Dual& b) {
  return {a.value + b.value, {a.by[0] + b.by[0], a.by[1] + b.by[1], a.by[2] + b.by[2]}};
}
JAXGS_INLINE Dual operator+(float a, const Dual& b) { return b.through(a + b.value, all(1.0F)); }
JAXGS_INLINE Dual operator*(float a, const Dual& b) { return b.through(a * b.value, all(a)); }
JAXGS_INLINE Dual operator*(Floats a, const Dual& b) { return b.through(a * b.value, a); }
JAXGS_INLINE Dual operator-(const Dual& a) { return -1.0F * a; }
JAXGS_INLINE Dual operator-(const Dual& a, const Dual& b) { return a + -b; }
JAXGS_INLINE Dual operator*(const Dual& a, const Dual& b) {
  Dual product = a.through(a.value * b.value, b.value);
  for (int i = 0; i < 3; ++i) product.by[i] += a.value * b.by[i];
  return product;
}

JAXGS_INLINE Floats inverse(Floats x) { return 1 / x; }
JAXGS_INLINE Dual inverse(const Dual& x) { return x.through(1 / x.value, -(1 / x.value) * (1 / x.value)); }
JAXGS_INLINE Dual sqrt(const Dual& x) { return x.through(sqrt(x.value), 0.5F / sqrt(x.value)); }
JAXGS_INLINE Dual atan2(const Dual& y, const Dual& x) {
  return (x.value * y - y.value * x).through(atan2(y.value, x.value), 1 / (x.value * x.value + y.value * y.value));
}

JAXGS_INLINE Floats value_of(Floats x) { return x; }
JAXGS_INLINE Floats value_of(const Dual& x) { return x.value; }

JAXGS_INLINE Floats select(Mask mask, Floats a, Floats b) { return mask ? a : b; }
JAXGS_INLINE Dual select(Mask mask, const Dual& a, const Dual& b) {
  return {mask ? a.value : b.value, {mask ? a.by[0] : b.by[0], mask ? a.by[1] : b.by[1], mask ? a.by[2] : b.by[2]}};
}

template <typename Number>
JAXGS_INLINE Number constant(float value) {
  if constexpr (std::is_same_v<Number, Dual>) {
    return {all(value), {}};
  } else {
    return all(value);
  }
}

}  // namespace jaxgs

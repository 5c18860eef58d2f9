// Forward-mode derivatives. A formula that is written for any `Number` gives its own derivatives on dual numbers.
//
// Such a formula uses `select` in place of `?:`, and `as<Number>` where a number must have the type `Number`.
// Comparisons look only at values. The value of a result is computed just as it is on plain numbers.
#pragma once

#include "lanes.h"

namespace jaxgs {

// A value with its derivatives along `kTangents` directions. `Value` is `float` for a number that all lanes share.
template <int kTangents, typename Value = Floats>
struct Dual {
  Value value, by[kTangents];

  // A function of this number, from its result and its derivative.
  JAXGS_INLINE Dual through(Value result, Value slope) const {
    Dual chained{result, {}};
    for (int i = 0; i < kTangents; ++i) chained.by[i] = slope * by[i];
    return chained;
  }
};

// The dual number whose derivative i is tangent(i). A float is spread over the lanes if `value` has any.
template <int kTangents, typename Value, typename Tangent>
JAXGS_INLINE Dual<kTangents, Value> make_dual(Value value, const Tangent& tangent) {
  Dual<kTangents, Value> dual{value, {}};
  for (int i = 0; i < kTangents; ++i) dual.by[i] = tangent(i) - Value{};
  return dual;
}

template <typename Plain>
JAXGS_INLINE Plain value_of(Plain x) {
  return x;
}
JAXGS_INLINE float value_of(int literal) { return static_cast<float>(literal); }
template <int kTangents, typename Value>
JAXGS_INLINE Value value_of(const Dual<kTangents, Value>& x) {
  return x.value;
}

// A number of the type `Number`, from a literal or from any narrower number.
template <typename Number, typename Other>
JAXGS_INLINE Number as(const Other& other) {
  return other - Number{};
}
template <typename Number>
JAXGS_INLINE Number as(int literal) {
  return as<Number>(value_of(literal));
}

// An operator between two dual numbers, and between a dual and a plain one in either order. The three expressions give
// derivative i, and may use the `result`. These are inlined thousands of times, so they do without `make_dual`.
#define JAXGS_DUAL_RESULT(value_expression, tangent_expression)                               \
  auto result = value_expression;                                                             \
  Dual<kTangents, decltype(result)> dual;                                                     \
  dual.value = result;                                                                        \
  for (int i = 0; i < kTangents; ++i) dual.by[i] = (tangent_expression) - decltype(result){}; \
  return dual

#define JAXGS_DUAL_OPERATOR(op, of_both, of_left, of_right)                                 \
  template <int kTangents, typename A, typename B>                                          \
  JAXGS_INLINE auto operator op(const Dual<kTangents, A>& a, const Dual<kTangents, B>& b) { \
    JAXGS_DUAL_RESULT(a.value op b.value, of_both);                                         \
  }                                                                                         \
  template <int kTangents, typename A, typename B>                                          \
  JAXGS_INLINE auto operator op(const Dual<kTangents, A>& a, B plain) {                     \
    const auto b = value_of(plain);                                                         \
    JAXGS_DUAL_RESULT(a.value op b, of_left);                                               \
  }                                                                                         \
  template <int kTangents, typename A, typename B>                                          \
  JAXGS_INLINE auto operator op(A plain, const Dual<kTangents, B>& b) {                     \
    const auto a = value_of(plain);                                                         \
    JAXGS_DUAL_RESULT(a op b.value, of_right);                                              \
  }                                                                                         \
  template <int kTangents, typename A, typename B>                                          \
  JAXGS_INLINE void operator op## = (Dual<kTangents, A> & a, const B& b) {                  \
    a = a op b;                                                                             \
  }

JAXGS_DUAL_OPERATOR(+, a.by[i] + b.by[i], a.by[i], b.by[i])
JAXGS_DUAL_OPERATOR(-, a.by[i] - b.by[i], a.by[i], -b.by[i])
JAXGS_DUAL_OPERATOR(*, (a.by[i] * b.value + a.value * b.by[i]), (a.by[i] * b), (a * b.by[i]))
// The divisor is not squared, which could overflow.
JAXGS_DUAL_OPERATOR(/, (a.by[i] - result * b.by[i]) * (1.0F / b.value), a.by[i] * (1.0F / b),
                    (-result * b.by[i] * (1.0F / b.value)))
#undef JAXGS_DUAL_OPERATOR
#undef JAXGS_DUAL_RESULT

#define JAXGS_DUAL_COMPARISON(op)                                          \
  template <int kTangents, typename A, typename B>                         \
  JAXGS_INLINE auto operator op(const Dual<kTangents, A>& a, const B& b) { \
    return a.value op value_of(b);                                         \
  }

JAXGS_DUAL_COMPARISON(<)
JAXGS_DUAL_COMPARISON(<=)
JAXGS_DUAL_COMPARISON(>)
JAXGS_DUAL_COMPARISON(>=)
#undef JAXGS_DUAL_COMPARISON

template <int kTangents, typename Value>
JAXGS_INLINE Dual<kTangents, Value> operator-(const Dual<kTangents, Value>& x) {
  return make_dual<kTangents>(-x.value, [&](int i) JAXGS_LAMBDA { return -x.by[i]; });
}

template <int kTangents>
JAXGS_INLINE Dual<kTangents> fma(const Dual<kTangents>& a, const Dual<kTangents>& b, const Dual<kTangents>& c) {
  const auto tangent = [&](int i) JAXGS_LAMBDA { return fma(a.by[i], b.value, fma(a.value, b.by[i], c.by[i])); };
  return make_dual<kTangents>(fma(a.value, b.value, c.value), tangent);
}
template <int kTangents>
JAXGS_INLINE Dual<kTangents> fma(const Dual<kTangents>& a, Floats b, const Dual<kTangents>& c) {
  return make_dual<kTangents>(fma(a.value, b, c.value), [&](int i) JAXGS_LAMBDA { return fma(a.by[i], b, c.by[i]); });
}

template <int kTangents>
JAXGS_INLINE Dual<kTangents> sqrt(const Dual<kTangents>& x) {
  const Floats root = sqrt(x.value);
  return x.through(root, 0.5F / root);
}
template <int kTangents>
JAXGS_INLINE Dual<kTangents> exp(const Dual<kTangents>& x) {
  const Floats power = exp(x.value);
  return x.through(power, power);
}
template <int kTangents>
JAXGS_INLINE Dual<kTangents> log(const Dual<kTangents>& x) {
  return x.through(log(x.value), 1 / x.value);
}
template <int kTangents>
JAXGS_INLINE Dual<kTangents> atan2(const Dual<kTangents>& y, const Dual<kTangents>& x) {
  return (x.value * y - y.value * x).through(atan2(y.value, x.value), 1 / (x.value * x.value + y.value * y.value));
}

JAXGS_INLINE Floats select(Mask mask, Floats a, Floats b) { return mask ? a : b; }
template <int kTangents>
JAXGS_INLINE Dual<kTangents> select(Mask mask, const Dual<kTangents>& a, const Dual<kTangents>& b) {
  return make_dual<kTangents>(mask ? a.value : b.value, [&](int i) JAXGS_LAMBDA { return mask ? a.by[i] : b.by[i]; });
}
template <int kTangents>
JAXGS_INLINE Dual<kTangents> only(Mask mask, const Dual<kTangents>& x) {
  return make_dual<kTangents>(only(mask, x.value), [&](int i) JAXGS_LAMBDA { return only(mask, x.by[i]); });
}

template <int kTangents>
JAXGS_INLINE Mask is_finite(const Dual<kTangents>& x) {
  return is_finite(x.value);
}

}  // namespace jaxgs

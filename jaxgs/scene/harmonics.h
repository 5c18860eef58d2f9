// Real spherical harmonics, by the recurrence of jaxgs/scene/harmonics.py.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

constexpr int kMaxDegree = 4, kMaxHarmonics = (kMaxDegree + 1) * (kMaxDegree + 1);

class Harmonics {
 public:
  const int degree, count;

  constexpr explicit Harmonics(int degree) : degree(degree), count((degree + 1) * (degree + 1)) {
    constexpr double kSphere = 12.566370614359172;  // 4π
    double first = 1;                               // the Legendre function of degree m, without its sines
    for (int m = 0; m <= degree; first *= -(2 * m + 1), ++m) {
      for (int n = m; n <= degree; ++n) {
        double norm = (m ? 2 : 1) * (2 * n + 1) / kSphere;
        for (int factor = n - m + 1; factor <= n + m; ++factor) norm /= factor;
        const double next = n + 1 - m;
        steps_[n][m] = {static_cast<float>(first * root(norm)), static_cast<float>((2 * n + 1) / next),
                        static_cast<float>((n + m) / next)};
      }
    }
  }

  // Calls use(k, harmonic k at a unit vector) once for each k under `count`.
  template <typename Number, typename Use>
  JAXGS_INLINE void each(const Vector<3, Number>& direction, const Use& use) const {
    const Number &x = direction[0], &y = direction[1], &z = direction[2];
    Number cosine = as<Number>(1), sine = as<Number>(0);  // the parts of (x + iy)ᵐ
    JAXGS_UNROLL
    for (int m = 0; m <= degree; ++m) {
      Number previous = as<Number>(0), legendre = as<Number>(1);
      JAXGS_UNROLL
      for (int n = m; n <= degree; ++n) {
        const Step& step = steps_[n][m];
        if (m > 0) use(n * (n + 1) - m, step.norm * legendre * sine);
        use(n * (n + 1) + m, step.norm * legendre * cosine);
        const Number next = step.current * z * legendre - step.previous * previous;
        previous = legendre, legendre = next;
      }
      const Number turned = x * cosine - y * sine;
      sine = x * sine + y * cosine, cosine = turned;
    }
  }

 private:
  struct Step {
    float norm, current, previous;
  };

  // A square root by Newton's method, which a compiler can evaluate.
  static constexpr double root(double x) {
    double guess = 1;
    for (int i = 0; i < 20; ++i) guess = (guess + x / guess) / 2;
    return guess;
  }

  Step steps_[kMaxDegree + 1][kMaxDegree + 1] = {};
};

}  // namespace jaxgs

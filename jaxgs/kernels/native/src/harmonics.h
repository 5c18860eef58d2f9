// Real spherical harmonics, by the recurrence of jaxgs/scene/harmonics.py.
#pragma once

#include <array>
#include <cmath>

#include "elementary.h"

namespace jaxgs {

constexpr int kMaxDegree = 4, kMaxHarmonics = (kMaxDegree + 1) * (kMaxDegree + 1);

class Harmonics {
 public:
  const int degree, count;

  explicit Harmonics(int degree) : degree(degree), count((degree + 1) * (degree + 1)) {
    double first = 1;  // the Legendre function of degree m, without its sines
    for (int m = 0; m <= degree; first *= -(2 * m + 1), ++m) {
      for (int n = m; n <= degree; ++n) {
        const double norm = (m ? 2 : 1) * (2 * n + 1) * std::tgamma(n - m + 1) / std::tgamma(n + m + 1) / (4 * M_PI);
        const double next = n + 1 - m;
        steps_[n][m] = {static_cast<float>(first * std::sqrt(norm)), static_cast<float>((2 * n + 1) / next),
                        static_cast<float>((n + m) / next)};
      }
    }
  }

  // Writes the `count` harmonics at a unit vector.
  template <typename Number>
  JAXGS_INLINE void at(const std::array<Number, 3>& direction, Number* harmonics) const {
    const auto& [x, y, z] = direction;
    Number cosine = constant<Number>(1), sine = constant<Number>(0);  // the parts of (x + iy)ᵐ
    for (int m = 0; m <= degree; ++m) {
      Number previous = constant<Number>(0), legendre = constant<Number>(1);
      for (int n = m; n <= degree; ++n) {
        const Step& step = steps_[n][m];
        harmonics[n * (n + 1) - m] = step.norm * legendre * sine;
        harmonics[n * (n + 1) + m] = step.norm * legendre * cosine;
        previous = std::exchange(legendre, step.current * z * legendre - step.previous * previous);
      }
      const Number turned = x * cosine - y * sine;
      sine = x * sine + y * cosine, cosine = turned;
    }
  }

 private:
  struct Step {
    float norm, current, previous;
  };

  Step steps_[kMaxDegree + 1][kMaxDegree + 1] = {};
};

}  // namespace jaxgs

// The shapes of ellipses and ellipsoids, as in spreads.py.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

template <int kSize>
using Spread = Vector<kSize, Vector<kSize>>;

template <int kSize>
JAXGS_INLINE Floats trace(const Spread<kSize>& spread) {
  Floats sum = spread[0][0];
  for (int i = 1; i < kSize; ++i) sum += spread[i][i];
  return sum;
}

JAXGS_INLINE Spread<3> spread_of(const Vector<3> (&axes)[3]) {
  Spread<3> spread;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j)
      spread[i][j] = axes[0][i] * axes[0][j] + axes[1][i] * axes[1][j] + axes[2][i] * axes[2][j];
  }
  return spread;
}

// J S Jᵀ, for a J with these two rows.
template <int kSize>
JAXGS_INLINE Spread<2> mapped(const Spread<kSize>& spread, const Vector<kSize>& first, const Vector<kSize>& second) {
  Vector<kSize> by_first, by_second;
  for (int i = 0; i < kSize; ++i) by_first[i] = dot(spread[i], first), by_second[i] = dot(spread[i], second);
  const Floats mixed = dot(by_first, second);
  return {{{dot(by_first, first), mixed}, {mixed, dot(by_second, second)}}};
}

template <int kSize>
JAXGS_INLINE void widen(Spread<kSize>& spread, const Vector<kSize>& radii) {
  constexpr float kTiny = 1.2e-38F;
  const Floats own = sqrt(trace(spread) + kTiny), added = sqrt(dot(radii, radii) + kTiny);
  const Floats by_own = (own + added) / own, by_added = (own + added) / added;
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) spread[i][j] *= by_own;
    spread[i][i] += radii[i] * radii[i] * by_added;
  }
}

// `Factor` of spreads.py, with 1 over its diagonal.
struct SpreadFactor {
  Floats over_x, over_y, over_z, yx, zx, zy;

  static JAXGS_INLINE SpreadFactor of(const Spread<3>& spread) {
    const Floats over_x = 1 / sqrt(spread[0][0]), yx = spread[1][0] * over_x, zx = spread[2][0] * over_x;
    const Floats over_y = 1 / sqrt(spread[1][1] - yx * yx), zy = (spread[2][1] - zx * yx) * over_y;
    return {over_x, over_y, 1 / sqrt(spread[2][2] - zx * zx - zy * zy), yx, zx, zy};
  }

  template <typename Change>
  JAXGS_INLINE SpreadFactor each(const Change& change) const {
    return {change(over_x), change(over_y), change(over_z), change(yx), change(zx), change(zy)};
  }

  JAXGS_INLINE Vector<3> times(const Vector<3>& v) const {
    return {v[0] / over_x, yx * v[0] + v[1] / over_y, zx * v[0] + zy * v[1] + v[2] / over_z};
  }

  JAXGS_INLINE Vector<3> solve(const Vector<3>& v) const {
    const Floats x = v[0] * over_x, y = (v[1] - yx * x) * over_y;
    return {x, y, (v[2] - zx * x - zy * y) * over_z};
  }

  JAXGS_INLINE Vector<3> solve_transposed(const Vector<3>& v) const {
    const Floats z = v[2] * over_z, y = (v[1] - zy * z) * over_y;
    return {(v[0] - yx * y - zx * z) * over_x, y, z};
  }
};

}  // namespace jaxgs

// The pyramid of pyramids.py, around the cone of rays that meet an ellipsoid.
#pragma once

#include "spreads.h"

namespace jaxgs {

// Arrays of its edges end with their first entry again.
struct Pyramid {
  static constexpr int kEdges = 12;
  static constexpr float kClear = 0.01F;

  Vector<3> edges[kEdges + 1], axis;
  Mask exists;

  JAXGS_INLINE Pyramid(const Vector<3>& point, const Spread<3>& spread) {
    constexpr float kCosine = 0.8660254F, kSine = 0.5F;  // of the angle between edges
    constexpr float kInner = 0.9659258F;                 // the cosine of half that
    const SpreadFactor factor = SpreadFactor::of(spread);
    const Vector<3> o = factor.solve(point);
    const Floats inverse = 1 / sqrt(dot(o, o)), clear = 1 - inverse * inverse, radius = 1 / (kInner * sqrt(clear));
    const Floats x = o[0] * inverse, y = o[1] * inverse, z = o[2] * inverse;
    const Floats sign = z < 0 ? all(-1.0F) : all(1.0F), turn = -radius / (sign + z);
    const Vector<3> first = factor.times({radius + sign * x * x * turn, sign * x * y * turn, -sign * x * radius});
    const Vector<3> second = factor.times({x * y * turn, sign * radius + y * y * turn, -y * radius});
    axis = cross(first, second), exists = clear > kClear;
    float cosine = 1, sine = 0;
    JAXGS_UNROLL
    for (int k = 0; k < kEdges; ++k) {
      for (int i = 0; i < 3; ++i) edges[k][i] = point[i] + cosine * first[i] + sine * second[i];
      const Floats shrink = 1 / sqrt(dot(edges[k], edges[k]));
      for (int i = 0; i < 3; ++i) edges[k][i] *= shrink;
      const float turned = kCosine * cosine - kSine * sine;
      sine = kSine * cosine + kCosine * sine, cosine = turned;
    }
    edges[kEdges] = edges[0];
  }

  JAXGS_INLINE Floats arc(int k) const {
    Floats squared{};
    for (int i = 0; i < 3; ++i) squared += (edges[k][i] - edges[k + 1][i]) * (edges[k][i] - edges[k + 1][i]);
    return sqrt(squared) * (1 + squared * (1.0F / 7));
  }
};

}  // namespace jaxgs

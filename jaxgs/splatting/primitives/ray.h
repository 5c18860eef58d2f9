// What a primitive reads of a pixel. `Layers.rays` in backends/record.py describes it.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

template <typename Number>
struct RayOf {
  Vector<3, Number> direction, origin;
  bool has_origin;  // if not, the origin is 0 and is not read
};
using Ray = RayOf<Floats>;

// The ray of a pixel for which no planes are given.
JAXGS_INLINE Ray through_pixel(Floats x, Floats y) { return {{x, y, all(1.0F)}, {}, false}; }

// The gradient of the ray for a primitive on the screen, where moving the pixel is moving the centre the other way.
template <int kSize>
JAXGS_INLINE Ray against_centre(const Vector<kSize>& gradient) {
  return {{-gradient[0], -gradient[1], Floats{}}, {}, false};
}

}  // namespace jaxgs

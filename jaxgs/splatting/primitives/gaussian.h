// A 2D Gaussian on the screen, as gaussian.py defines it.
#pragma once

#include "ray.h"

namespace jaxgs {

constexpr int kSplat = 6;  // numbers in a splat, and moments in its gradient
constexpr float kAlphaMax = 0.999F;

// What a pixel sees of a primitive: the exponent of 2 that gives its alpha, and its depth.
template <typename Number>
struct HitOf {
  Number exponent, depth;
};
using Hit = HitOf<Floats>;

// One Gaussian in all lanes, or one in each. On dual numbers, `hit` gives its own derivatives.
template <typename Number>
struct SplatOf {
  static constexpr int kColumns = kSplat;
  static constexpr int kPosition = 2;        // the leading columns that are its centre
  static constexpr bool kHasBounds = false;  // whether a Gaussian of its own stands for it in binning and culling

  template <typename Other>
  using On = SplatOf<Other>;  // the same primitive on another type of number

  Number x, y, xx, xy, yy, log2_opacity;

  template <typename Column>
  static JAXGS_INLINE SplatOf from(const Column& column) {
    return {column(0), column(1), column(2), column(3), column(4), column(5)};
  }

  JAXGS_INLINE Number exponent(Number dx, Number dy) const {
    return fma(dx, fma(xx, dx, xy * dy), fma(yy * dy, dy, log2_opacity));
  }

  // For a centre at this depth. On dual numbers, the ray may be dual or plain.
  template <typename RayNumber>
  JAXGS_INLINE HitOf<Number> hit(const RayOf<RayNumber>& ray, Number depth, float /*near*/) const {
    return {exponent(ray.direction[0] - x, ray.direction[1] - y), depth};
  }

  // A pixel's terms of the gradient, from the gradient of its hit. Here they are moments. `uses_depth` is false if
  // `d_depth` is known to be 0.
  JAXGS_INLINE Vector<kColumns + 1> terms(const Hit& /*hit*/, const Ray& ray, Floats /*depth*/, Floats d_exponent,
                                          Floats d_depth, bool /*uses_depth*/) const {
    const Floats dx = ray.direction[0] - x, dy = ray.direction[1] - y;
    const Floats along_x = d_exponent * dx, along_y = d_exponent * dy;
    return {along_x, along_y, along_x * dx, along_x * dy, along_y * dy, d_exponent, d_depth};
  }

  // The gradient of each column and then of the centre's depth. It is linear, so the terms may be summed first.
  JAXGS_INLINE Vector<kColumns + 1> gradient(Vector<kColumns + 1> terms) const {
    const Floats along_x = terms[0], along_y = terms[1];
    terms[0] = -((xx + xx) * along_x + xy * along_y);
    terms[1] = -(xy * along_x + (yy + yy) * along_y);
    return terms;
  }

  // The gradient of a pixel's ray, from that pixel's own `gradient`.
  JAXGS_INLINE Ray ray_gradient(const Hit& /*hit*/, const Vector<kColumns + 1>& gradient, Floats /*d_depth*/) const {
    return against_centre(gradient);
  }
};
using Splat = SplatOf<Floats>;

// Where the exponent of a splat may reach `exponent_min`. It is widened by more than rounding can add.
struct Ellipse {
  static constexpr float kRounding = 2e-6F, kSlack = 1e-3F;

  Floats xx, xy, yy, room, determinant;
  Mask bounded;  // otherwise the conic is flat or indefinite, and the splat may reach any pixel

  JAXGS_INLINE Ellipse(const Splat& splat, float exponent_min)
      : xx(splat.xx * (1 - kRounding)),
        xy(splat.xy),
        yy(splat.yy * (1 - kRounding)),
        room(splat.log2_opacity + (kSlack - exponent_min)),
        determinant(xx * yy - 0.25F * xy * xy),
        bounded((determinant > 0) & (determinant < infinity()) & (xx < 0)) {}

  JAXGS_INLINE Floats radius_x() const { return radius(yy); }
  JAXGS_INLINE Floats radius_y() const { return radius(xx); }

 private:
  JAXGS_INLINE Floats radius(Floats other) const {
    return bounded ? sqrt(max(-other * room / determinant, Floats{})) : infinity();
  }
};

}  // namespace jaxgs

// The derivative of alpha, for the compositors on dual numbers.
#pragma once

#include "primitives/gaussian.h"

namespace jaxgs {

// `alpha` is what the compositor made of this exponent. It does not move where it is capped, or counts as 0.
template <int kTangents>
JAXGS_INLINE Dual<kTangents> dual_alpha(const Dual<kTangents>& exponent, Floats alpha) {
  return only((alpha > 0) & (alpha < kAlphaMax), exponent).through(alpha, kLn2 * alpha);
}

}  // namespace jaxgs

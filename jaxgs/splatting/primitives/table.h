// The primitives, numbered in the order of `PRIMITIVES` in table.py.
//
// Each has the members of `Splat` in gaussian.h, apart from `exponent`, and its own `project` and `project_backward`.
// Its `project` is written for any type of number, and so gives its tangents too.
#pragma once

#include "gaussian.h"
#include "ray_gaussian.h"
#include "surfel.h"

namespace jaxgs {

// NVRTC has no `std::tuple_element`.
template <int kNumber, typename First, typename... Others>
struct Nth : Nth<kNumber - 1, Others...> {};
template <typename First, typename... Others>
struct Nth<0, First, Others...> {
  using Type = First;
  static constexpr bool kIsLast = sizeof...(Others) == 0;
};

template <int kNumber>
using PrimitiveOf = Nth<kNumber, Splat, Surfel, RayGaussian>;

}  // namespace jaxgs

// What both directions of the projection read, with a Gaussian in each lane.
#pragma once

#include <algorithm>

#include "_native/rows.h"
#include "splatting/primitives/table.h"

namespace jaxgs {

constexpr Index kGaussiansPerTask = 2048;  // fixed, because the camera's gradient is summed task by task

// Calls run(primitive) with an instance of the call's primitive, which only stands for its type.
template <int kNumber = 0, typename Run>
void with_primitive(const Call& call, const Run& run) {
  if (call.integer("primitive") == kNumber) return run(typename PrimitiveOf<kNumber>::Type{});
  if constexpr (PrimitiveOf<kNumber>::kIsLast) {
    throw std::invalid_argument("there is no such primitive");
  } else {
    with_primitive<kNumber + 1>(call, run);
  }
}

// The inputs and settings that both directions start with.
struct Scene {
  const float *means, *quats, *log_scales, *opacity_logits;
  Array<const float> sh;
  Index count, sh_width;
  Camera camera;
  Harmonics harmonics;
  bool antialias;

  explicit Scene(const Call& call)
      : means(call.input<float>("means").data),
        quats(call.input<float>("quats").data),
        log_scales(call.input<float>("log_scales").data),
        opacity_logits(call.input<float>("opacity_logits").data),
        sh(call.input<float>("sh")),
        count(sh.shape[0]),
        sh_width(3 * sh.shape[1]),
        camera(static_cast<Model>(call.integer("model")), static_cast<float>(call.number("width")),
               static_cast<float>(call.number("height")), static_cast<float>(call.number("near")),
               static_cast<float>(call.number("far")), call.input<float>("viewmat").data,
               call.input<float>("intrinsics").data, call.integer("distorted") != 0, call.integer("rolling") != 0,
               call.optional_input<float>("optics").data),
        harmonics(static_cast<int>(std::clamp<Index>(call.integer("sh_degree"), 0, kMaxDegree))),
        antialias(call.integer("antialias") != 0) {
    if (sh.shape[1] < harmonics.count || sh.shape[1] > kMaxHarmonics) throw std::invalid_argument("sh has a wrong K");
  }

  JAXGS_INLINE Gaussian read(const Rows& rows) const {
    return {rows.read<3>(means), rows.read<4>(quats), rows.read<3>(log_scales), rows.read<1>(opacity_logits)[0]};
  }
};

}  // namespace jaxgs

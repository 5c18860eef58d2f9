// What the projection's kernels read, with a Gaussian in each lane.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "_native/parallel.h"
#include "_native/rows.h"
#include "splatting/primitives/table.h"
#include "splatting/shading.h"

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

// The harmonics as a constant, with which the compiler can unroll their recurrence.
template <int kDegree>
constexpr Harmonics kHarmonics(kDegree);

// Returns choose(degree), where the degree is an `std::integral_constant`.
template <int kDegree = 0, typename Choose>
auto for_degree(int degree, const Choose& choose) {
  if constexpr (kDegree < kMaxDegree) {
    if (degree > kDegree) return for_degree<kDegree + 1>(degree, choose);
  }
  return choose(std::integral_constant<int, kDegree>());
}

inline Camera read_camera(const Call& call) {
  const auto setting = [&](const char* name) { return static_cast<float>(call.number(name)); };
  const CameraKind kind{static_cast<Model>(call.integer("model")),
                        {setting("width"), setting("height")},
                        setting("near"),
                        setting("far"),
                        setting("blur"),
                        static_cast<int>(call.integer("distortion_terms")),
                        call.integer("rolling") != 0};
  return {kind,
          {call.input<float>("viewmat").data, call.input<float>("intrinsics").data,
           call.optional_input<float>("optics").data, call.optional_input<float>("cells").data}};
}

// An output that the caller may leave out. It is then null.
inline float* output_if_wanted(const Call& call, std::string_view name) {
  for (const Buffer& buffer : call.outputs) {
    if (buffer.name == name) return buffer.as<float>().data;
  }
  return nullptr;
}

// The harmonics' coefficients, and the degree that is used.
struct Coefficients {
  Array<const float> sh;
  Index count, sh_width;
  int degree;

  explicit Coefficients(const Call& call)
      : sh(call.input<float>("sh")),
        count(sh.shape[0]),
        sh_width(3 * sh.shape[1]),
        degree(static_cast<int>(std::clamp<Index>(call.integer("sh_degree"), 0, kMaxDegree))) {
    if (sh.shape[1] < Harmonics(degree).count || sh.shape[1] > kMaxHarmonics)
      throw std::invalid_argument("sh has a wrong K");
  }

  // Reads the rows of an array with the shape of `sh`. Usually it has just the harmonics that are used, and a constant
  // width spares the work on addresses.
  template <int kDegree>
  JAXGS_INLINE void read_harmonics(const Rows& rows, const float* array, Floats* coefficients) const {
    constexpr int kUsed = 3 * kHarmonics<kDegree>.count;
    if (sh_width == kUsed) {
      rows.read(array, kUsed, coefficients);
    } else {
      rows.read(array, sh_width, coefficients);
    }
    rows.prefetch_next(array, sh_width);
  }

  template <int kDegree>
  JAXGS_INLINE void write_harmonics(const Rows& rows, Mask kept, const Floats* coefficients, float* array) const {
    constexpr int kUsed = 3 * kHarmonics<kDegree>.count;
    rows.prefetch_next(array, sh_width);
    if (sh_width == kUsed) return rows.write(kept, coefficients, kUsed, array);
    rows.write(kept, coefficients, sh_width, array);
  }
};

// The inputs and settings that each kernel starts with.
struct Scene : Coefficients {
  const float *means, *quats, *log_scales, *opacity_logits;
  Camera camera;
  bool antialias;

  explicit Scene(const Call& call)
      : Coefficients(call),
        means(call.input<float>("means").data),
        quats(call.input<float>("quats").data),
        log_scales(call.input<float>("log_scales").data),
        opacity_logits(call.input<float>("opacity_logits").data),
        camera(read_camera(call)),
        antialias(call.integer("antialias") != 0) {}

  JAXGS_INLINE Gaussian read(const Rows& rows) const {
    return {rows.read<3>(means), rows.read<4>(quats), rows.read<3>(log_scales), rows.read<1>(opacity_logits)[0]};
  }
};

template <int kSize>
JAXGS_INLINE Mask is_nonzero(const Vector<kSize>& vector) {
  Mask nonzero{};
  for (int i = 0; i < kSize; ++i) nonzero |= vector[i] != 0;
  return nonzero;
}

// The camera's gradient, if the call wants it. Each task adds to a sum of its own.
class CameraSums {
 public:
  CameraSums(const Call& call, const Camera& camera, Index count) : call_(call) {
    if (output_if_wanted(call, "d_camera") == nullptr) return;
    for (int i = 0; i < CameraNumbers::kPosition; ++i) moved_.push_back(moving_in(camera, i));
    tasks_.resize(divide_up(count, kGaussiansPerTask));
  }

  // The camera as it moves in one of its numbers, for `project_backward`.
  const MovingCamera<1>& operator()(int number) const { return moved_[number]; }

  // Null unless the gradient is wanted.
  CameraGradient* of_task(Index begin) { return moved_.empty() ? nullptr : &tasks_[begin / kGaussiansPerTask]; }

  // Writes the totals over all tasks and lanes.
  void write() const {
    if (moved_.empty()) return;
    const Array<float> d_camera = call_.output<float>("d_camera");
    for (Index i = 0; i < d_camera.size; ++i) {
      double total = 0;
      for (const CameraGradient& task : tasks_) {
        for (int lane = 0; lane < kLanes; ++lane) total += task.numbers[i][lane];
      }
      d_camera[i] = static_cast<float>(total);
    }
  }

 private:
  const Call& call_;
  std::vector<MovingCamera<1>> moved_;
  std::vector<CameraGradient> tasks_;
};

}  // namespace jaxgs

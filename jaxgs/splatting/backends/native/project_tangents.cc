// The projection's tangents. Their arrays have a first axis that counts the tangents. A culled Gaussian gets zeros.
#include <vector>

#include "_native/kernels.h"
#include "_native/parallel.h"
#include "project.h"

namespace jaxgs {
namespace {

constexpr int kTangentsAtOnce = 3;  // they share the work on the values; more would mainly lengthen the build

// A tangent of an input is null if it is zero. One of an output is null if that makes it zero too.
struct ProjectionTangents {
  Index count;
  const float *radii, *d_means, *d_quats, *d_log_scales, *d_opacity_logits, *d_sh;
  Array<const float> d_camera;
  float *d_splats, *d_colors, *d_depths;
};

template <int kWidth>
JAXGS_INLINE Vector<kWidth> read_or_zeros(const Rows& rows, const float* array) {
  return array == nullptr ? Vector<kWidth>{} : rows.read<kWidth>(array);
}

// The camera as it moves along each group of `kTangents` tangents. Zeros fill the last group.
template <int kTangents>
std::vector<MovingCamera<kTangents>> moving_cameras(const Camera& camera, const ProjectionTangents& job) {
  std::vector<MovingCamera<kTangents>> cameras;
  for (Index first = 0; first < job.count; first += kTangents) {
    cameras.push_back(moving<kTangents>(camera, [&](int t, int i) {
      const bool is_given = job.d_camera.size > 0 && first + t < job.count;
      return is_given ? job.d_camera[(first + t) * job.d_camera.shape[1] + i] : 0.0F;
    }));
  }
  return cameras;
}

template <typename Primitive, int kTangents>
void project_rows_tangents(const Scene& scene, const Rows& rows, const ProjectionTangents& job,
                           const std::vector<MovingCamera<kTangents>>& cameras, Mask kept) {
  const Gaussian gaussian = scene.read(rows);
  for (Index first = 0; first < job.count; first += kTangents) {
    const int count = static_cast<int>(std::min<Index>(kTangents, job.count - first));
    Gaussian tangents[kTangents];
    JAXGS_NO_UNROLL
    for (int t = 0; t < kTangents; ++t) {
      const Rows own = rows.later_by((first + std::min(t, count - 1)) * scene.count);
      tangents[t] = {read_or_zeros<3>(own, job.d_means), read_or_zeros<4>(own, job.d_quats),
                     read_or_zeros<3>(own, job.d_log_scales), read_or_zeros<1>(own, job.d_opacity_logits)[0]};
    }
    const auto shape = activate(moving(gaussian, tangents));
    const auto projected = project(Primitive{}, cameras[first / kTangents], shape, scene.antialias, 0);
    Vector<Primitive::kColumns> d_splats[kTangents];  // only these need leave the registers for the loop below
    Floats d_depths[kTangents];
    for (int t = 0; t < kTangents; ++t) {
      for (int c = 0; c < Primitive::kColumns; ++c) d_splats[t][c] = projected.splat[c].by[t];
      d_depths[t] = projected.depth.by[t];
    }
    JAXGS_NO_UNROLL
    for (int t = 0; t < count; ++t) {
      const Rows own = rows.later_by((first + t) * scene.count);
      own.write(kept, d_splats[t], job.d_splats);
      own.write(kept, Vector<1>{d_depths[t]}, job.d_depths);
    }
  }
}

template <int kDegree>
void shade_rows_tangents(const Scene& scene, const Rows& rows, const ProjectionTangents& job,
                         const std::vector<MovingCamera<1>>& cameras, Mask kept) {
  Floats coefficients[3 * kMaxHarmonics];
  scene.read_harmonics<kDegree>(rows, scene.sh.data, coefficients);
  const Vector<3> mean = rows.read<3>(scene.means);
  const ColorDerivatives color(scene.camera, kHarmonics<kDegree>, mean, coefficients, kept);
  const bool turns = kDegree > 0 && (job.d_means != nullptr || job.d_camera.size > 0);
  const Vector<3, Dual<3>> by_direction = turns ? color.by_direction(coefficients) : Vector<3, Dual<3>>{};
  for (Index t = 0; t < job.count; ++t) {
    const Rows own = rows.later_by(t * scene.count);
    Vector<3> d_color{};
    if (turns) d_color = color.ray_tangent(by_direction, cameras[t], mean, read_or_zeros<3>(own, job.d_means));
    if (job.d_sh != nullptr) {
      scene.read_harmonics<kDegree>(own, job.d_sh, coefficients);
      d_color += color.coefficients_tangent(coefficients);
    }
    own.write(kept, d_color, job.d_colors);
  }
}

void clear_tangents(const Scene& scene, const Rows& rows, const ProjectionTangents& job, int columns) {
  for (Index t = 0; t < job.count; ++t) {
    const Rows own = rows.later_by(t * scene.count);
    if (job.d_splats != nullptr) own.clear(columns, job.d_splats), own.clear(1, job.d_depths);
    if (job.d_colors != nullptr) own.clear(3, job.d_colors);
  }
}

}  // namespace

JAXGS_KERNEL(project_tangents) {
  const Scene scene(call);
  const auto in = [&](const char* name) { return call.optional_input<float>(name).data; };
  const auto out = [&](const char* name) { return output_if_wanted(call, name); };
  const ProjectionTangents job{call.integer("tangents"),
                               in("radii"),
                               in("d_means"),
                               in("d_quats"),
                               in("d_log_scales"),
                               in("d_opacity_logits"),
                               in("d_sh"),
                               call.optional_input<float>("d_camera"),
                               out("d_splats"),
                               out("d_colors"),
                               out("d_depths")};
  const auto singles = moving_cameras<1>(scene.camera, job);
  const auto groups = moving_cameras<kTangentsAtOnce>(scene.camera, job);
  const auto shade = for_degree(scene.degree, [](auto degree) { return &shade_rows_tangents<degree>; });
  with_primitive(call, [&](auto primitive) {
    using Primitive = decltype(primitive);
    parallel_ranges(call, scene.count, kGaussiansPerTask, [&](Index begin, Index end) {
      for (Index first = begin; first < end; first += kLanes) {
        const Rows rows(first, end);
        const Mask kept = rows.present() & (rows.read<2>(job.radii)[0] > 0);
        if (!any(kept)) {
          clear_tangents(scene, rows, job, Primitive::kColumns);
          continue;
        }
        if (job.d_splats != nullptr && job.count == 1)
          project_rows_tangents<Primitive>(scene, rows, job, singles, kept);
        if (job.d_splats != nullptr && job.count > 1) project_rows_tangents<Primitive>(scene, rows, job, groups, kept);
        if (job.d_colors != nullptr) shade(scene, rows, job, singles, kept);
      }
    });
  });
}

}  // namespace jaxgs

// The gradient of a camera: what passes through its matrices, and what passes through its lens.
#pragma once

#include "lenses.h"

namespace jaxgs {

// Each lane's share of the gradient. Only the lanes that are `kept` add to it.
struct CameraGradient {
  Floats numbers[CameraNumbers::kCount] = {};

  JAXGS_INLINE void add(int number, Mask kept, Floats share) { numbers[number] += only(kept, share); }

  // To entry (j, k) of the view matrix, or of K.
  JAXGS_INLINE void add_viewmat(int j, int k, Mask kept, Floats share) {
    add(CameraNumbers::kViewmat + 4 * j + k, kept, share);
  }
  JAXGS_INLINE void add_intrinsics(int j, int k, Mask kept, Floats share) {
    add(CameraNumbers::kIntrinsics + 3 * j + k, kept, share);
  }
};

// In the functions below, `d_camera` is null unless the camera's gradient is wanted.

// The gradient of a vector, from that of `camera.turned(vector)`.
JAXGS_INLINE Vector<3> turned_backward(const Camera& camera, const Vector<3>& vector, const Vector<3>& d_turned,
                                       Mask kept, CameraGradient* d_camera) {
  Vector<3> d_vector{};
  JAXGS_UNROLL
  for (int j = 0; j < 3; ++j) {
    for (int k = 0; k < 3; ++k) d_vector[k] += camera.linear[j][k] * d_turned[j];
    if (d_camera == nullptr) continue;
    for (int k = 0; k < 3; ++k) d_camera->add_viewmat(j, k, kept, d_turned[j] * vector[k]);
  }
  return d_vector;
}

// The gradient of a mean, from that of `camera.from_world(mean)`.
JAXGS_INLINE Vector<3> from_world_backward(const Camera& camera, const Vector<3>& mean, const Vector<3>& d_point,
                                           Mask kept, CameraGradient* d_camera) {
  if (d_camera != nullptr) {
    for (int j = 0; j < 3; ++j) d_camera->add_viewmat(j, 3, kept, d_point[j]);
  }
  return turned_backward(camera, mean, d_point, kept, d_camera);
}

// The gradient of (x, y), from those of both entries of `camera.times_focal(i, x, y)`.
JAXGS_INLINE Vector<2> times_focal_backward(const Camera& camera, const Vector<2>& vector, const Vector<2>& d_product,
                                            Mask kept, CameraGradient* d_camera) {
  Vector<2> d_vector;
  JAXGS_UNROLL
  for (int m = 0; m < 2; ++m) {
    d_vector[m] = camera.focal[0][m] * d_product[0] + camera.focal[1][m] * d_product[1];
    if (d_camera == nullptr) continue;
    for (int i = 0; i < 2; ++i) d_camera->add_intrinsics(i, m, kept, d_product[i] * vector[m]);
  }
  return d_vector;
}

// The gradient of a point at a focal length of 1, from that of its pixel.
JAXGS_INLINE Vector<2> to_pixels_backward(const Camera& camera, const Vector<2>& normalized, const Vector<2>& d_pixel,
                                          Mask kept, CameraGradient* d_camera) {
  if (d_camera != nullptr) {
    for (int i = 0; i < 2; ++i) d_camera->add_intrinsics(i, 2, kept, d_pixel[i]);
  }
  return times_focal_backward(camera, normalized, d_pixel, kept, d_camera);
}

// The gradient of a mean, from that of `camera.view_ray(mean)`.
//
// With the view matrix's parts W and t, the ray is the mean − p for the position p = −W⁻¹ t. Its change is then
// W⁻¹ (dW p + dt). An ortho camera's ray is r = W⁻¹ (0, 0, 1), whose change is −W⁻¹ dW r.
JAXGS_INLINE Vector<3> view_ray_backward(const Camera& camera, const Vector<3>& d_ray, Mask kept,
                                         CameraGradient* d_camera) {
  const bool ortho = camera.model == Model::kOrtho;
  if (d_camera != nullptr && camera.rolling && !ortho) {
    for (int k = 0; k < 3; ++k) d_camera->add(CameraNumbers::kPosition + k, kept, -d_ray[k]);
  } else if (d_camera != nullptr) {
    JAXGS_UNROLL
    for (int j = 0; j < 3; ++j) {
      Floats d_row{};
      for (int k = 0; k < 3; ++k) d_row += camera.inverse_linear[k][j] * d_ray[k];
      for (int k = 0; k < 3; ++k) {
        d_camera->add_viewmat(j, k, kept, (ortho ? -camera.inverse_linear[k][2] : camera.position[k]) * d_row);
      }
      if (!ortho) d_camera->add_viewmat(j, 3, kept, d_row);
    }
  }
  return ortho ? Vector<3>{} : d_ray;
}

// The derivative of a loss along tangent t, from a lens on dual numbers and from the loss's gradient by that lens.
template <int kTangents>
JAXGS_INLINE Floats along_tangent(const Lens<Dual<kTangents>>& lens, const Lens<Floats>& d_lens, int t) {
  Floats sum = d_lens.depth * lens.depth.by[t];
  for (int i = 0; i < 2; ++i) {
    sum += d_lens.normalized[i] * lens.normalized[i].by[t];
    for (int j = 0; j < 3; ++j) sum += d_lens.jacobian[i][j] * lens.jacobian[i][j].by[t];
  }
  return sum;
}

// The camera as it moves in just one of its numbers.
JAXGS_INLINE MovingCamera<1> moving_in(const Camera& camera, int number) {
  return moving<1>(camera, [number](int /*tangent*/, int i) { return i == number ? 1.0F : 0.0F; });
}

// Adds the gradient of the numbers that the lens itself reads, by running it on dual numbers once for each.
//
// A lens reads K only past the margin, where it is `clamped`, or to find the row that a rolling shutter reads.
// moved(number) gives `moving_in(camera, number)`.
template <typename Moved>
JAXGS_INLINE void optics_backward(const Camera& camera, const Moved& moved, const Vector<3>& point, Mask clamped,
                                  const Lens<Floats>& d_lens, Mask kept, CameraGradient& d_camera) {
  using Numbers = CameraNumbers;
  const int first = camera.rolling || any(kept & clamped) ? Numbers::kIntrinsics : Numbers::kDistortion;
  const int past_terms = Numbers::kDistortion + camera.distortion_terms;
  const int end = camera.rolling ? Numbers::kPosition : past_terms;
  Vector<3, Dual<1>> fixed{};
  for (int k = 0; k < 3; ++k) fixed[k].value = point[k];
  JAXGS_NO_UNROLL
  for (int number = first; number < end; ++number) {
    if (number >= past_terms && number < Numbers::kTurn) continue;
    const Floats share = along_tangent(through_lens(moved(number), fixed), d_lens, 0);
    // On a GPU, an index that varies would move the whole gradient out of the registers.
    JAXGS_UNROLL
    for (int i = Numbers::kIntrinsics; i < end; ++i) d_camera.add(i, kept, i == number ? share : Floats{});
  }
}

}  // namespace jaxgs

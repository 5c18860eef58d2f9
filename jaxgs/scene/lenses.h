// The camera models of lenses.py.
#pragma once

#include "_common/vectors.h"
#include "distortion.h"
#include "shutter.h"

// A kernel that is compiled for one camera sets these to its constants. NVRTC would take seconds over lenses that it
// only later finds to be unused.
#ifndef JAXGS_MAY_ROLL
#define JAXGS_MAY_ROLL true
#define JAXGS_MAY_BEND true
#endif

namespace jaxgs {

enum class Model : unsigned char { kPinhole, kFisheye, kOrtho, kEquirect };

// What a camera that is not simple needs beside its matrices. `for_kernels` in lenses.py fills it.
struct Optics {
  Distortion distortion;
  Motion motion;
  float position[3];                         // halfway through a rolling shutter's picture
  float middle, middle_cosine, middle_sine;  // the azimuth at the middle of a panorama
};

struct Camera {
  static constexpr float kMargin = 0.15F;  // of the image size: how far outside it the pinhole Jacobian still varies

  Model model;
  float near, far;
  float linear[3][3] = {}, translation[3] = {};  // of the view matrix, which may scale as well as turn
  float inverse_linear[3][3] = {}, position[3] = {};
  float size[2], focal[2][2] = {}, inverse_focal[2][2] = {}, principal[2] = {};  // as in intrinsics.py
  float low_edge[2] = {}, high_edge[2] = {};  // of the margin, in pixels from the principal point
  bool distorted, rolling;
  const Optics* optics;  // null for a simple camera

  JAXGS_INLINE Camera(Model model, float width, float height, float near, float far, const float* viewmat,
                      const float* intrinsics, bool distorted, bool rolling, const float* optics)
      : model(model),
        near(near),
        far(far),
        size{width, height},
        distorted(distorted),
        rolling(rolling),
        optics(reinterpret_cast<const Optics*>(optics)) {
    for (long j = 0; j < 3; ++j) {
      translation[j] = viewmat[4 * j + 3];
      for (int k = 0; k < 3; ++k) linear[j][k] = viewmat[4 * j + k];
    }
    for (long i = 0; i < 2; ++i) {
      for (int j = 0; j < 2; ++j) focal[i][j] = intrinsics[3 * i + j];
      principal[i] = intrinsics[3 * i + 2];
      low_edge[i] = -kMargin * size[i] - principal[i], high_edge[i] = (1 + kMargin) * size[i] - principal[i];
    }
    invert_linear(), invert_focal();
    for (int k = 0; k < 3; ++k) {
      for (int j = 0; j < 3; ++j) position[k] -= inverse_linear[k][j] * translation[j];
      if (rolling) position[k] = this->optics->position[k];
    }
  }

  JAXGS_INLINE float focal_determinant() const { return focal[0][0] * focal[1][1] - focal[0][1] * focal[1][0]; }

  // Entry i of the focal matrix times (x, y).
  template <typename Number>
  JAXGS_INLINE Number times_focal(int i, const Number& x, const Number& y) const {
    return focal[i][0] * x + focal[i][1] * y;
  }

  JAXGS_INLINE Vector<3> from_world(const Vector<3>& mean) const {
    Vector<3> point;
    for (int j = 0; j < 3; ++j) {
      point[j] = linear[j][0] * mean[0] + linear[j][1] * mean[1] + linear[j][2] * mean[2] + translation[j];
    }
    return point;
  }

  JAXGS_INLINE Unit<3> view_direction(const Vector<3>& mean) const {
    Vector<3> ray;
    for (int k = 0; k < 3; ++k) ray[k] = model == Model::kOrtho ? all(inverse_linear[k][2]) : mean[k] - position[k];
    return Unit<3>(ray);
  }

 private:
  // A singular matrix, such as the zeros that pad a batch, gets a finite inverse.
  static JAXGS_INLINE float safe_inverse(float determinant) { return determinant == 0 ? 1 : 1 / determinant; }

  JAXGS_INLINE void invert_linear() {
    JAXGS_UNROLL
    for (int j = 0; j < 3; ++j) {
      const float *a = linear[(j + 1) % 3], *b = linear[(j + 2) % 3];
      JAXGS_UNROLL
      for (int k = 0; k < 3; ++k) {
        inverse_linear[k][j] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
      }
    }
    float determinant = 0;
    for (int k = 0; k < 3; ++k) determinant += linear[0][k] * inverse_linear[k][0];
    const float factor = safe_inverse(determinant);
    for (auto& row : inverse_linear) {
      for (float& entry : row) entry *= factor;
    }
  }

  JAXGS_INLINE void invert_focal() {
    const float factor = safe_inverse(focal_determinant());
    for (int i = 0; i < 2; ++i) {
      inverse_focal[i][i] = factor * focal[1 - i][1 - i], inverse_focal[i][1 - i] = -factor * focal[i][1 - i];
    }
  }
};

// Image coordinates at a focal length of 1, and their Jacobian.
template <typename Number>
struct Lens {
  Number normalized[2], jacobian[2][3];
  Number depth;
  Mask clamped[2];  // along each of the image's axes: where the Jacobian is that at the edge of the margin
  Mask unsound;     // where the model gives no image of the point
};

template <typename Number>
JAXGS_INLINE Number clamped(const Number& x, float low, float high) {
  return select(value_of(x) < low, as<Number>(low), select(value_of(x) > high, as<Number>(high), x));
}

// The nearest point to (x, y) whose pixel lies within the margin. `moved` tells along which axes it is another.
template <typename Number>
JAXGS_INLINE Vector<2, Number> within_margin(const Camera& camera, const Number& x, const Number& y, Mask (&moved)[2]) {
  Vector<2, Number> offset;
  for (int i = 0; i < 2; ++i) {
    const Number own = camera.times_focal(i, x, y);
    moved[i] = (value_of(own) < camera.low_edge[i]) | (value_of(own) > camera.high_edge[i]);
    offset[i] = clamped(own, camera.low_edge[i], camera.high_edge[i]);
  }
  const auto& back = camera.inverse_focal;
  return {back[0][0] * offset[0] + back[0][1] * offset[1], back[1][0] * offset[0] + back[1][1] * offset[1]};
}

template <typename Number>
JAXGS_INLINE Lens<Number> pinhole(const Camera& camera, const Vector<3, Number>& point) {
  const Number inverse_z = 1 / point[2];
  Lens<Number> lens;
  lens.depth = point[2], lens.unsound = Mask{};
  for (int i = 0; i < 2; ++i) lens.normalized[i] = point[i] * inverse_z;
  const Vector<2, Number> tame = within_margin(camera, lens.normalized[0], lens.normalized[1], lens.clamped);
  for (int i = 0; i < 2; ++i) {
    lens.jacobian[i][i] = inverse_z, lens.jacobian[i][1 - i] = as<Number>(0);
    lens.jacobian[i][2] = -inverse_z * tame[i];
  }
  return lens;
}

// The image of a point is (x, y) · g with g = θ / ρ, where ρ is its distance from the axis and θ its angle to it.
// As ∂θ/∂ρ = z / (ρ² + z²) and ∂θ/∂z = −ρ / (ρ² + z²), g has the derivatives (z / (ρ² + z²) − g) / ρ by ρ and
// −1 / (ρ² + z²) by z. Near the axis, the series of atan(t) / t in t = tan θ replaces the differences that cancel.
template <typename Number>
JAXGS_INLINE Lens<Number> fisheye(const Vector<3, Number>& point) {
  constexpr float kSeriesLimit = 0.01F;  // tan² θ under which the closed forms cancel
  // Only the direction matters, so the point is first scaled to where no square overflows.
  const Floats scale = 1 / max(max(abs(value_of(point[0])), abs(value_of(point[1]))), value_of(point[2]));
  const Number x = scale * point[0], y = scale * point[1], z = scale * point[2];
  const Number rho2 = x * x + y * y, rho = sqrt(rho2), inverse_range2 = 1 / (rho2 + z * z);
  const Number inverse_z = 1 / z, tan2 = rho2 * inverse_z * inverse_z;
  Number series = as<Number>(0);
  for (int n = 11; n >= 3; n -= 2) series = 1.0F / static_cast<float>(n) + -(series * tan2);

  const Mask central = value_of(tan2) < kSeriesLimit;
  const Number gain = select(central, (1.0F + -(tan2 * series)) * inverse_z, atan2(rho, z) / rho);
  const Number gain_slope = select(central, (series - z * z * inverse_range2) * inverse_z * inverse_z * inverse_z,
                                   (z * inverse_range2 - gain) / rho2);  // ∂g/∂ρ, over ρ
  const Number across = scale * (x * y * gain_slope);
  return {{x * gain, y * gain},
          {{scale * (gain + x * x * gain_slope), across, -scale * (x * inverse_range2)},
           {across, scale * (gain + y * y * gain_slope), -scale * (y * inverse_range2)}},
          point[2],
          {},
          Mask{}};
}

// The angle of (x, y), from −π to π.
template <typename Number>
JAXGS_INLINE Number angle_of(const Number& y, const Number& x) {
  constexpr float kPi = 3.14159265358979F;
  const Mask below = value_of(y) < 0, behind = value_of(x) < 0;
  const Number acute = atan2(select(below, -y, y), select(behind, -x, x));
  const Number angle = select(behind, kPi + -acute, acute);
  return select(below, -angle, angle);
}

template <typename Number>
JAXGS_INLINE Lens<Number> equirect(const Optics& optics, const Vector<3, Number>& point) {
  constexpr float kPole = 1e-4F;
  const Floats largest = max(max(abs(value_of(point[0])), abs(value_of(point[1]))), abs(value_of(point[2])));
  const Floats scale = 1 / largest;
  const Number x = scale * point[0], y = scale * point[1], ahead = scale * point[2];
  const Number z = select(value_of(x * x + ahead * ahead) < kPole * kPole, as<Number>(kPole), ahead);
  const Number level2 = x * x + z * z, level = sqrt(level2), range2 = level2 + y * y;
  const float cosine = optics.middle_cosine, sine = optics.middle_sine;
  const Number around = scale / level2, tilt = -scale * (y / (level * range2));
  return {{optics.middle + angle_of(cosine * x - sine * z, sine * x + cosine * z), angle_of(y, level)},
          {{around * z, as<Number>(0), -(around * x)}, {tilt * x, scale * (level / range2), tilt * z}},
          largest * sqrt(range2),
          {},
          Mask{}};
}

// Applies the camera's distortion to a pinhole's or a fisheye's image.
template <typename Number>
JAXGS_INLINE void distort(const Camera& camera, Lens<Number>& lens) {
  const Distortion& distortion = camera.optics->distortion;
  const Distorted<Number> image = distortion.apply(lens.normalized);
  const Floats x = value_of(lens.normalized[0]), y = value_of(lens.normalized[1]);
  lens.unsound = (x * x + y * y > distortion.fold) | (value_of(image.xx * image.yy - image.xy * image.xy) <= 0);
  Distorted<Number> local = image;
  if (camera.model == Model::kPinhole) {
    const Vector<2, Number> edge =
        within_margin(camera, lens.normalized[0] * image.radial, lens.normalized[1] * image.radial, lens.clamped);
    Number tame[2];
    for (int i = 0; i < 2; ++i) {
      tame[i] = edge[i] / image.radial;
      lens.jacobian[i][2] = -(lens.jacobian[i][i] * tame[i]);
    }
    local = distortion.apply(tame);
  }
  for (int j = 0; j < 3; ++j) {
    const Number a = lens.jacobian[0][j], b = lens.jacobian[1][j];
    lens.jacobian[0][j] = local.xx * a + local.xy * b, lens.jacobian[1][j] = local.xy * a + local.yy * b;
  }
  lens.normalized[0] = image.point[0], lens.normalized[1] = image.point[1];
}

template <typename Number>
JAXGS_INLINE Lens<Number> simple_lens(const Camera& camera, const Vector<3, Number>& point) {
  if (camera.model == Model::kPinhole) return pinhole(camera, point);
  if (camera.model == Model::kFisheye) return fisheye(point);
  const Number zero = as<Number>(0), one = as<Number>(1);
  return {{point[0], point[1]}, {{one, zero, zero}, {zero, one, zero}}, point[2], {}, Mask{}};
}

template <typename Number>
JAXGS_APART Lens<Number> still_lens(const Camera& camera, const Vector<3, Number>& point) {
  if (camera.model == Model::kEquirect) return equirect(*camera.optics, point);
  Lens<Number> lens = simple_lens(camera, point);
  if (camera.distorted) distort(camera, lens);
  return lens;
}

// A point as a rolling shutter's camera sees it at one time.
template <typename Number>
struct Moment {
  static constexpr float kLeastGain = 0.1F;

  Number time;
  Turn<Number> turn;
  Lens<Number> lens;
  float per_row;          // the time that the shutter takes for a row
  Number speed[2], gain;  // of the image along x and y; and the share of the shutter's speed that gains on it

  JAXGS_INLINE Moment(const Camera& camera, const Vector<3, Number>& point, const Number& time)
      : time(time), turn(camera.optics->motion, time), per_row(camera.size[1] > 1 ? 1 / (camera.size[1] - 1) : 1) {
    const Vector<3, Number> seen = turn.seen(point), velocity = turn.velocity(seen);
    const bool has_front = camera.model == Model::kPinhole || camera.model == Model::kFisheye;
    const Mask behind = has_front ? value_of(seen[2]) <= 0 : Mask{};
    Vector<3, Number> harmless;
    for (int k = 0; k < 3; ++k) harmless[k] = select(behind, as<Number>(1), seen[k]);
    lens = still_lens(camera, harmless);
    const auto along = [&](const Number* row) {
      return row[0] * velocity[0] + row[1] * velocity[1] + row[2] * velocity[2];
    };
    for (int i = 0; i < 2; ++i) speed[i] = along(lens.jacobian[i]);
    gain = 1.0F + -delay(camera, speed[0], speed[1]);
    const Mask outrun = value_of(gain) <= kLeastGain;
    lens.unsound |= behind | outrun, gain = select(outrun, as<Number>(kLeastGain), gain);
  }

  // How much later the shutter reads a point that lies further by (x, y), at a focal length of 1.
  JAXGS_INLINE Number delay(const Camera& camera, const Number& x, const Number& y) const {
    return per_row * camera.times_focal(1, x, y);
  }

  // A step of Newton's method.
  JAXGS_INLINE Number improved(const Camera& camera) const {
    const Number its_row =
        (camera.principal[1] - 0.5F) * per_row + delay(camera, lens.normalized[0], lens.normalized[1]);
    return clamped(time + (1 / value_of(gain)) * (its_row - time), -Camera::kMargin, 1 + Camera::kMargin);
  }
};

template <typename Number>
JAXGS_APART Lens<Number> rolling_lens(const Camera& camera, const Vector<3, Number>& point) {
  constexpr int kRowSteps = 3;
  constexpr float kRowFound = 1e-2F;
  const Vector<3> values = {value_of(point[0]), value_of(point[1]), value_of(point[2])};
  Floats nearly = all(0.5F);
  for (int step = 1; step < kRowSteps; ++step) nearly = Moment<Floats>(camera, values, nearly).improved(camera);
  const Moment<Number> moment(camera, point, Moment<Number>(camera, point, nearly * as<Number>(1)).improved(camera));
  Lens<Number> lens = moment.lens;
  const Vector<3, Number> across = moment.turn.back(lens.jacobian[0]), down = moment.turn.back(lens.jacobian[1]);
  for (int k = 0; k < 3; ++k) {
    const Number delay = moment.delay(camera, across[k], down[k]) / moment.gain;
    lens.jacobian[0][k] = across[k] + moment.speed[0] * delay, lens.jacobian[1][k] = down[k] + moment.speed[1] * delay;
  }
  lens.unsound |= abs(value_of(moment.time) - nearly) >= kRowFound;
  return lens;
}

template <typename Number>
JAXGS_INLINE Lens<Number> through_lens(const Camera& camera, const Vector<3, Number>& point) {
  if constexpr (JAXGS_MAY_ROLL) {
    if (camera.rolling) return rolling_lens(camera, point);
  }
  if constexpr (JAXGS_MAY_BEND) {
    if (camera.distorted || camera.model == Model::kEquirect) return still_lens(camera, point);
  }
  return simple_lens(camera, point);
}

}  // namespace jaxgs

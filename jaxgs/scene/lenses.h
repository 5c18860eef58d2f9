// The camera models of lenses.py.
#pragma once

#include "camera.h"

// A kernel that is compiled for one camera sets these to its constants. NVRTC would take seconds over lenses that it
// only later finds to be unused.
#ifndef JAXGS_MAY_ROLL
#define JAXGS_MAY_ROLL true
#define JAXGS_MAY_BEND true
#endif

namespace jaxgs {

constexpr float kHalfTurn = 3.14159265358979F;

// Image coordinates at a focal length of 1, and their Jacobian.
template <typename Number>
struct Lens {
  Number normalized[2], jacobian[2][3];
  Number depth;
  Mask clamped[2];  // along each of the image's axes: where the Jacobian is that at the edge of the margin
  Mask unsound;     // where the model gives no image of the point
  Floats time{};    // when a rolling shutter sees it
};

template <typename Number>
JAXGS_INLINE Lens<Floats> values_of(const Lens<Number>& lens) {
  Lens<Floats> values{{}, {}, value_of(lens.depth), {lens.clamped[0], lens.clamped[1]}, lens.unsound};
  for (int i = 0; i < 2; ++i) {
    values.normalized[i] = value_of(lens.normalized[i]);
    for (int j = 0; j < 3; ++j) values.jacobian[i][j] = value_of(lens.jacobian[i][j]);
  }
  return values;
}

template <typename Scalar, typename Number>
JAXGS_INLINE Number clamped(const Number& x, const Scalar& low, const Scalar& high) {
  return select(x < low, as<Number>(low), select(x > high, as<Number>(high), x));
}

// The nearest point to (x, y) whose pixel lies within the margin. `moved` tells along which axes it is another.
template <typename Scalar, typename Number>
JAXGS_INLINE Vector<2, Number> within_margin(const CameraOf<Scalar>& camera, const Number& x, const Number& y,
                                             Mask (&moved)[2]) {
  Vector<2, Number> offset;
  for (int i = 0; i < 2; ++i) {
    const Number own = camera.times_focal(i, x, y);
    moved[i] = (own < camera.low_edge[i]) | (own > camera.high_edge[i]);
    offset[i] = clamped(own, camera.low_edge[i], camera.high_edge[i]);
  }
  const auto& back = camera.inverse_focal;
  return {back[0][0] * offset[0] + back[0][1] * offset[1], back[1][0] * offset[0] + back[1][1] * offset[1]};
}

template <typename Scalar, typename Number>
JAXGS_INLINE Lens<Number> pinhole(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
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

// The angle of (x, y), from −π to π.
template <typename Number>
JAXGS_INLINE Number angle_of(const Number& y, const Number& x) {
  const Mask below = value_of(y) < 0, behind = value_of(x) < 0;
  const Number acute = atan2(select(below, -y, y), select(behind, -x, x));
  const Number angle = select(behind, kHalfTurn + -acute, acute);
  return select(below, -angle, angle);
}

// The image of a point is (x, y) · g with g = θ / ρ, where ρ is its distance from the axis and θ its angle to it.
// As ∂θ/∂ρ = z / (ρ² + z²) and ∂θ/∂z = −ρ / (ρ² + z²), g has the derivatives (z / (ρ² + z²) − g) / ρ by ρ and
// −1 / (ρ² + z²) by z. Near the axis, the series of atan(t) / t in t = tan θ replaces the differences that cancel.
template <typename Number>
JAXGS_INLINE Lens<Number> fisheye(const Vector<3, Number>& point) {
  constexpr float kSeriesLimit = 0.01F;  // tan² θ under which the closed forms cancel
  // Only the direction matters, so the point is first scaled to where no square overflows.
  const Floats scale = 1 / max(max(abs(value_of(point[0])), abs(value_of(point[1]))), abs(value_of(point[2])));
  const Number x = scale * point[0], y = scale * point[1], z = scale * point[2];
  const Number rho2 = x * x + y * y, rho = sqrt(rho2), inverse_range2 = 1 / (rho2 + z * z);
  const Number inverse_z = 1 / z, tan2 = rho2 * inverse_z * inverse_z;
  Number series = as<Number>(0);
  for (int n = 11; n >= 3; n -= 2) series = 1.0F / static_cast<float>(n) + -(series * tan2);

  const Mask central = (value_of(tan2) < kSeriesLimit) & (z > 0);
  const Number gain = select(central, (1.0F + -(tan2 * series)) * inverse_z, angle_of(rho, z) / rho);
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

template <typename Scalar, typename Number>
JAXGS_INLINE Lens<Number> equirect(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
  constexpr float kPole = 1e-4F;
  const Floats largest = max(max(abs(value_of(point[0])), abs(value_of(point[1]))), abs(value_of(point[2])));
  const Floats scale = 1 / largest;
  const Number x = scale * point[0], y = scale * point[1], ahead = scale * point[2];
  const Number z = select(value_of(x * x + ahead * ahead) < kPole * kPole, as<Number>(kPole), ahead);
  const Number level2 = x * x + z * z, level = sqrt(level2), range2 = level2 + y * y;
  const float cosine = camera.middle_cosine, sine = camera.middle_sine;
  const Number around = scale / level2, tilt = -scale * (y / (level * range2));
  return {{camera.middle + angle_of(cosine * x - sine * z, sine * x + cosine * z), angle_of(y, level)},
          {{around * z, as<Number>(0), -(around * x)}, {tilt * x, scale * (level / range2), tilt * z}},
          largest * sqrt(range2),
          {},
          Mask{}};
}

// Applies the camera's distortion to a pinhole's or a fisheye's image.
template <typename Scalar, typename Number>
JAXGS_INLINE void distort(const CameraOf<Scalar>& camera, Lens<Number>& lens) {
  const Distortion<Scalar>& distortion = camera.distortion;
  const Distorted<Number> image = distortion.apply(lens.normalized);
  const Floats x = value_of(lens.normalized[0]), y = value_of(lens.normalized[1]);
  lens.unsound = (x * x + y * y > distortion.fold) | (value_of(image.xx * image.yy - image.xy * image.xy) <= 0);
  Distorted<Number> local = image;
  if (camera.model == Model::kPinhole) {
    const Vector<2, Number> edge =
        within_margin(camera, lens.normalized[0] * image.radial, lens.normalized[1] * image.radial, lens.clamped);
    const Mask outside = lens.clamped[0] | lens.clamped[1];
    Number tame[2] = {lens.normalized[0], lens.normalized[1]};
    if (any(outside)) {
      for (int i = 0; i < 2; ++i) tame[i] = select(outside, edge[i] / image.radial, tame[i]);
      const Distorted<Number> at_edge = distortion.apply(tame);
      local.xx = select(outside, at_edge.xx, image.xx);
      local.xy = select(outside, at_edge.xy, image.xy);
      local.yy = select(outside, at_edge.yy, image.yy);
    }
    for (int i = 0; i < 2; ++i) lens.jacobian[i][2] = -(lens.jacobian[i][i] * tame[i]);
  }
  for (int j = 0; j < 3; ++j) {
    const Number a = lens.jacobian[0][j], b = lens.jacobian[1][j];
    lens.jacobian[0][j] = local.xx * a + local.xy * b, lens.jacobian[1][j] = local.xy * a + local.yy * b;
  }
  lens.normalized[0] = image.point[0], lens.normalized[1] = image.point[1];
}

template <typename Scalar, typename Number>
JAXGS_INLINE Lens<Number> simple_lens(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
  if (camera.model == Model::kPinhole) return pinhole(camera, point);
  if (camera.model == Model::kFisheye) return fisheye(point);
  const Number zero = as<Number>(0), one = as<Number>(1);
  return {{point[0], point[1]}, {{one, zero, zero}, {zero, one, zero}}, point[2], {}, Mask{}};
}

template <typename Scalar, typename Number>
JAXGS_APART Lens<Number> still_lens(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
  if (camera.model == Model::kEquirect) return equirect(camera, point);
  Lens<Number> lens = simple_lens(camera, point);
  if (camera.distortion_terms > 0) distort(camera, lens);
  return lens;
}

// A point as a rolling shutter's camera sees it at one time.
template <typename Scalar, typename Number>
struct Moment {
  static constexpr float kLeastGain = 0.1F;

  Number time;
  Turn<Scalar, Number> turn;
  Lens<Number> lens;
  float per_row;          // the time that the shutter takes for a row
  Number speed[2], gain;  // of the image along x and y; and the share of the shutter's speed that gains on it

  JAXGS_INLINE Moment(const CameraOf<Scalar>& camera, const Vector<3, Number>& point, const Number& time)
      : time(time), turn(camera.motion, time), per_row(camera.time_per_row()) {
    const Vector<3, Number> seen = turn.seen(point), velocity = turn.velocity(seen);
    const Mask behind = camera.model == Model::kPinhole ? value_of(seen[2]) <= 0 : Mask{};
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
  JAXGS_INLINE Number delay(const CameraOf<Scalar>& camera, const Number& x, const Number& y) const {
    return per_row * camera.times_focal(1, x, y);
  }

  // A step of Newton's method.
  JAXGS_INLINE Number improved(const CameraOf<Scalar>& camera) const {
    const Number its_row =
        (camera.principal[1] - 0.5F) * per_row + delay(camera, lens.normalized[0], lens.normalized[1]);
    return clamped(time + (1 / value_of(gain)) * (its_row - time), -Camera::kMargin, 1 + Camera::kMargin);
  }

  // Nearly the time at which the shutter sees the point. One more step has the derivatives of the solution.
  static JAXGS_APART Number nearly(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
    constexpr int kRowSteps = 3;
    Number time = as<Number>(0.5F);
    for (int step = 1; step < kRowSteps; ++step) time = Moment(camera, point, time).improved(camera);
    return time;
  }
};

template <typename Scalar, typename Number>
JAXGS_APART Lens<Number> rolling_lens(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
  constexpr float kRowFound = 1e-2F;
  const Floats nearly = Moment<float, Floats>::nearly(camera.at_rest(), values_of(point));
  const Number time = Moment<Scalar, Number>(camera, point, as<Number>(nearly)).improved(camera);
  const Moment<Scalar, Number> moment(camera, point, time);
  Lens<Number> lens = moment.lens;
  const Vector<3, Number> across = moment.turn.back(lens.jacobian[0]), down = moment.turn.back(lens.jacobian[1]);
  for (int k = 0; k < 3; ++k) {
    const Number delay = moment.delay(camera, across[k], down[k]) / moment.gain;
    lens.jacobian[0][k] = across[k] + moment.speed[0] * delay, lens.jacobian[1][k] = down[k] + moment.speed[1] * delay;
  }
  lens.unsound |= abs(value_of(moment.time) - nearly) >= kRowFound;
  lens.time = value_of(moment.time);
  return lens;
}

template <typename Scalar, typename Number>
JAXGS_INLINE Lens<Number> through_lens(const CameraOf<Scalar>& camera, const Vector<3, Number>& point) {
  if constexpr (JAXGS_MAY_ROLL) {
    if (camera.rolling) return rolling_lens(camera, point);
  }
  if constexpr (JAXGS_MAY_BEND) {
    if (camera.distortion_terms > 0 || camera.model == Model::kEquirect) return still_lens(camera, point);
  }
  return simple_lens(camera, point);
}

}  // namespace jaxgs

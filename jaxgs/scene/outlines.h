// Where in an image the rays can be that meet an ellipsoid. The steps and their reasons are in outlines.py.
#pragma once

#include "lenses.h"

namespace jaxgs {

template <int kSize>
using Spread = Vector<kSize, Vector<kSize>>;

// An ellipse, which ends up in pixels.
struct Outline {
  static constexpr float kClear = 0.01F, kBand = 4, kNearPole = 1e-3F, kSolved = 1e-4F;
  static constexpr float kSlack = 1.01F, kThinnest = 1e-6F, kRounded = 1e-4F, kSmallest = 0.01F;

  Vector<2> centre;
  Spread<2> spread;
  Mask bounded, missed;
};

// `Field` of lenses.py.
struct Field {
  float low[2], high[2], bend = 0;
  Floats radius;

  JAXGS_INLINE explicit Field(const Camera& camera) {
    if (camera.distortion_terms > 0) {
      high[0] = high[1] = camera.numbers(CameraNumbers::kFieldRadius), low[0] = low[1] = -high[0];
      radius = all(high[0]), bend = camera.numbers(CameraNumbers::kFieldBend);
      return;
    }
    float furthest = 0;
    JAXGS_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const float x = (corner & 1 ? camera.size[0] : 0) - camera.principal[0];
      const float y = (corner & 2 ? camera.size[1] : 0) - camera.principal[1];
      float squared = 0;
      for (int i = 0; i < 2; ++i) {
        const float at = camera.inverse_focal[i][0] * x + camera.inverse_focal[i][1] * y;
        low[i] = corner == 0 || at < low[i] ? at : low[i];
        high[i] = corner == 0 || at > high[i] ? at : high[i];
        squared += at * at;
      }
      furthest = squared > furthest ? squared : furthest;
    }
    radius = sqrt(all(furthest));
  }
};

template <int kSize>
JAXGS_INLINE Floats trace(const Spread<kSize>& spread) {
  Floats sum = spread[0][0];
  for (int i = 1; i < kSize; ++i) sum += spread[i][i];
  return sum;
}

JAXGS_INLINE Spread<3> spread_of(const Vector<3> (&axes)[3]) {
  Spread<3> spread;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j)
      spread[i][j] = axes[0][i] * axes[0][j] + axes[1][i] * axes[1][j] + axes[2][i] * axes[2][j];
  }
  return spread;
}

// J S Jᵀ, for a J with these two rows.
template <int kSize>
JAXGS_INLINE Spread<2> mapped(const Spread<kSize>& spread, const Vector<kSize>& first, const Vector<kSize>& second) {
  Vector<kSize> by_first, by_second;
  for (int i = 0; i < kSize; ++i) by_first[i] = dot(spread[i], first), by_second[i] = dot(spread[i], second);
  const Floats mixed = dot(by_first, second);
  return {{{dot(by_first, first), mixed}, {mixed, dot(by_second, second)}}};
}

template <int kSize>
JAXGS_INLINE void widen(Spread<kSize>& spread, const Vector<kSize>& radii) {
  constexpr float kTiny = 1.2e-38F;
  const Floats own = sqrt(trace(spread) + kTiny), added = sqrt(dot(radii, radii) + kTiny);
  const Floats by_own = (own + added) / own, by_added = (own + added) / added;
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) spread[i][j] *= by_own;
    spread[i][i] += radii[i] * radii[i] * by_added;
  }
}

// Starts an outline as `_in_perspective` does, and returns the tilt.
JAXGS_INLINE Floats start_outline(Outline& outline, const Lens<Floats>& lens, const Vector<3>& slope,
                                  const Spread<3>& spread) {
  const Vector<3> leaning = {dot(spread[0], slope), dot(spread[1], slope), dot(spread[2], slope)};
  const Floats tilt = dot(leaning, slope), factor = 1 / (1 - tilt);
  Vector<3> rows[2];
  Vector<2> offset;
  for (int i = 0; i < 2; ++i) {
    rows[i] = {lens.jacobian[i][0], lens.jacobian[i][1], lens.jacobian[i][2]};
    offset[i] = -dot(rows[i], leaning) * factor;
    outline.centre[i] = lens.normalized[i] + offset[i];
  }
  outline.spread = mapped(spread, rows[0], rows[1]);
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 2; ++j) outline.spread[i][j] = outline.spread[i][j] * factor + offset[i] * offset[j];
  }
  outline.bounded = 1 - tilt > Outline::kClear, outline.missed = Mask{};
  return tilt;
}

JAXGS_INLINE Outline pinhole_outline(const Field& field, const Vector<3>& point, const Spread<3>& spread) {
  const Floats inverse = 1 / point[2], x = point[0] * inverse, y = point[1] * inverse, zero{};
  const Lens<Floats> lens{{x, y}, {{inverse, zero, -inverse * x}, {zero, inverse, -inverse * y}}, point[2], {}, Mask{}};
  Outline outline;
  start_outline(outline, lens, {zero, zero, inverse}, spread);
  outline.bounded &= point[2] > 0;
  for (int i = 0; i < 2; ++i) {
    const auto is_beside = [&](float edge, float sign) JAXGS_LAMBDA {
      const Floats extent_squared = spread[i][i] - 2 * edge * spread[i][2] + edge * edge * spread[2][2];
      const Floats inside = sign * (point[i] - edge * point[2]);
      return (inside < 0) & (inside * inside > Outline::kSlack * extent_squared);
    };
    outline.missed |= is_beside(field.low[i], 1) | is_beside(field.high[i], -1);
  }
  return outline;
}

// `cosine` is that of the centre's elevation.
JAXGS_INLINE void bend_on_panorama(const Camera& camera, const Field& field, Floats elevation, Floats cosine,
                                   Floats angle, Outline& outline) {
  constexpr float kRootOfTwo = 1.4142136F, kNearPole = Outline::kNearPole, kBand = Outline::kBand;
  cosine -= angle;
  const Floats sag = min(abs(elevation) + angle, all(1.0F)) / cosine * (0.5F * kRootOfTwo * angle * angle);
  widen(outline.spread, {sag / cosine, sag});
  const float half_width = field.high[0] - camera.middle;
  const Floats outermost = abs(outline.centre[0] - camera.middle) + sqrt(Outline::kSlack * outline.spread[0][0]);
  const Mask plain = (cosine > angle + kNearPole) & (outermost + kNearPole < 2 * kHalfTurn - half_width);
  const Vector<2> centre = {all(camera.middle), elevation};
  const Vector<2> squares = {all(kBand * kBand * half_width * half_width),
                             (angle + kNearPole) * (angle + kNearPole) / (1 - 1 / (kBand * kBand))};
  for (int i = 0; i < 2; ++i) {
    outline.centre[i] = plain ? outline.centre[i] : centre[i];
    outline.spread[i][i] = plain ? outline.spread[i][i] : squares[i];
    outline.spread[i][1 - i] = only(plain, outline.spread[i][1 - i]);
  }
}

// Through a fisheye or a panorama.
JAXGS_INLINE Outline curved_outline(const Camera& camera, const Field& field, const Vector<3>& point,
                                    const Spread<3>& spread) {
  const Lens<Floats> lens = camera.model == Model::kEquirect ? equirect(camera, point) : fisheye(point);
  const Floats inverse = 1 / dot(point, point);
  Outline outline;
  const Floats tilt =
      start_outline(outline, lens, {point[0] * inverse, point[1] * inverse, point[2] * inverse}, spread);
  const Floats angle = sqrt(max(trace(spread) * inverse - tilt, Floats{})) / (1 - sqrt(tilt));
  if (camera.model == Model::kEquirect) {
    const Floats cosine = sqrt((point[0] * point[0] + point[2] * point[2]) * inverse);
    bend_on_panorama(camera, field, lens.normalized[1], cosine, angle, outline);
    return outline;
  }
  const Floats off_axis = sqrt(lens.normalized[0] * lens.normalized[0] + lens.normalized[1] * lens.normalized[1]);
  const Floats outermost = off_axis + angle, rest = kHalfTurn - outermost;
  outline.missed = outline.bounded & (off_axis - angle > field.radius);
  outline.bounded &= rest > Outline::kNearPole;
  const Floats sag = outermost * (1 + 1.5F / (rest * rest)) * (0.5F * angle * angle);
  widen(outline.spread, {sag, sag});
  return outline;
}

JAXGS_INLINE void distort_outline(const Camera& camera, const Field& field, Outline& outline) {
  const Floats distance = sqrt(dot(outline.centre, outline.centre));
  const Floats radius = sqrt(Outline::kSlack * trace(outline.spread));
  const Floats share = field.radius / max(distance, field.radius);
  const Floats nearest[2] = {share * outline.centre[0], share * outline.centre[1]};
  const Distorted<Floats> image = camera.distortion.apply(nearest);
  const Vector<2> across = {image.xx, image.xy}, down = {image.xy, image.yy};
  const Vector<2> rest = {outline.centre[0] - nearest[0], outline.centre[1] - nearest[1]};
  outline.centre = {image.point[0] + dot(across, rest), image.point[1] + dot(down, rest)};
  outline.spread = mapped(outline.spread, across, down);
  const Floats sag = 0.5F * field.bend * radius * radius + Outline::kSolved;
  widen(outline.spread, {sag, sag});
  outline.missed |= outline.bounded & (distance - radius > field.radius);
}

JAXGS_INLINE void outline_to_pixels(const Camera& camera, Outline& outline) {
  const auto row = [&](int i) { return Vector<2>{all(camera.focal[i][0]), all(camera.focal[i][1])}; };
  outline.centre = {dot(row(0), outline.centre) + camera.principal[0],
                    dot(row(1), outline.centre) + camera.principal[1]};
  Spread<2>& spread = outline.spread = mapped(outline.spread, row(0), row(1));
  const Floats padding = Outline::kThinnest * trace(spread) + Outline::kSmallest;
  for (int i = 0; i < 2; ++i) {
    spread[i][i] = (Outline::kSlack + Outline::kRounded) * spread[i][i] + padding;
    spread[i][1 - i] *= Outline::kSlack;
  }
  outline.bounded &=
      is_finite(outline.centre[0]) & is_finite(outline.centre[1]) & is_finite(spread[0][0] * spread[1][1]);
  for (int i = 0; i < 2; ++i) {
    const Floats radius = sqrt(spread[i][i]);
    outline.missed |=
        outline.bounded & ((outline.centre[i] + radius < 0) | (outline.centre[i] - radius > camera.size[i]));
  }
}

JAXGS_APART Outline still_outline(const Camera& camera, const Vector<3>& point, Spread<3> spread) {
  const Floats padding = Outline::kThinnest * trace(spread);
  for (int i = 0; i < 3; ++i) spread[i][i] += padding;
  const Field field(camera);
  Outline outline;
  if (camera.model == Model::kPinhole) {
    outline = pinhole_outline(field, point, spread);
  } else if (camera.model == Model::kOrtho) {
    start_outline(outline, simple_lens(camera, point), {}, spread);
  } else {
    outline = curved_outline(camera, field, point, spread);
  }
  if (camera.distortion_terms > 0) distort_outline(camera, field, outline);
  outline_to_pixels(camera, outline);
  return outline;
}

JAXGS_APART Outline rolling_outline(const Camera& camera, const Vector<3>& point, const Vector<3> (&axes)[3]) {
  constexpr int kRounds = 5;
  const auto length = [](const float* v) { return sqrt(all(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])); };
  const float per_row = camera.time_per_row();
  Floats first = all(-0.5F * per_row), last = all((camera.size[1] - 0.5F) * per_row);
  Outline outline{};
  JAXGS_NO_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const Turn<float, Floats> turn(camera.motion, 0.5F * (first + last));
    const Vector<3> seen = turn.seen(point),
                    turned[3] = {turn.ahead(axes[0]), turn.ahead(axes[1]), turn.ahead(axes[2])};
    Spread<3> spread = spread_of(turned);
    const Floats furthest = sqrt(dot(seen, seen)) + sqrt(trace(spread));
    const Floats smear = 0.5F * (last - first) * (length(camera.motion.shift) + length(camera.motion.turn) * furthest);
    widen(spread, {smear, smear, smear});
    const Mask missed = outline.missed;
    outline = still_outline(camera, seen, spread);
    outline.missed |= missed;
    const Floats row = outline.centre[1] - 0.5F, radius = sqrt(outline.spread[1][1]);
    const auto time_of = [&](Floats edge) JAXGS_LAMBDA { return min(max(edge * per_row, first), last); };
    const Floats earliest = time_of(row - radius), latest = time_of(row + radius);
    first = outline.bounded ? earliest : first, last = outline.bounded ? latest : last;
  }
  return outline;
}

// For ellipsoids with these centres and three semi-axes, in the frame of the camera's view matrix.
JAXGS_INLINE Outline outline_of(const Camera& camera, const Vector<3>& point, const Vector<3> (&axes)[3]) {
  if constexpr (JAXGS_MAY_ROLL) {
    if (camera.rolling) return rolling_outline(camera, point, axes);
  }
  return still_outline(camera, point, spread_of(axes));
}

}  // namespace jaxgs

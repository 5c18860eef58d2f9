// Where in an image the rays can be that meet an ellipsoid. The steps and their reasons are in outlines.py.
#pragma once

#include "cells.h"
#include "lenses.h"
#include "pyramids.h"

namespace jaxgs {

// An ellipse, which ends up in pixels.
struct Outline {
  static constexpr float kBand = 4, kNearPole = 1e-3F, kSolved = 1e-4F;
  static constexpr float kSlack = 1.01F, kThinnest = 1e-6F, kRounded = 1e-4F, kSmallest = 0.01F;
  static constexpr float kPoint = 1e-20F;

  Vector<2> centre;
  Spread<2> spread;
  Mask bounded, missed;
};

// `Field` of outlines.py.
struct Field {
  static constexpr int kRings = 32;

  float low[2], high[2];
  const float* bends = nullptr;  // the shifts follow them
  Floats radius;

  JAXGS_INLINE explicit Field(const Camera& camera) {
    if (camera.distortion_terms > 0) {
      high[0] = high[1] = camera.numbers.cells[CellGrid::kCount], low[0] = low[1] = -high[0];
      radius = all(high[0]), bends = camera.numbers.cells + CellGrid::kCount + 1;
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

JAXGS_INLINE Outline pinhole_outline(const Field& field, const Vector<3>& point, const Spread<3>& spread) {
  const Floats inverse = 1 / point[2], x = point[0] * inverse, y = point[1] * inverse;
  const Vector<3> rows[2] = {{inverse, Floats{}, -inverse * x}, {Floats{}, inverse, -inverse * y}};
  const Floats clear = 1 - spread[2][2] * inverse * inverse, factor = 1 / clear;
  const Vector<2> offset = {-dot(rows[0], spread[2]) * inverse * factor, -dot(rows[1], spread[2]) * inverse * factor};
  Outline outline{{x + offset[0], y + offset[1]}, mapped(spread, rows[0], rows[1]), {}, {}};
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 2; ++j) outline.spread[i][j] = outline.spread[i][j] * factor + offset[i] * offset[j];
  }
  outline.bounded = (clear > Pyramid::kClear) & (point[2] > 0);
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

// As `_fitted`. A corner that is NaN shows in the centre.
JAXGS_INLINE void fit(const Vector<2> (&corners)[Pyramid::kEdges + 1], Outline& outline) {
  Vector<2> centre{};
  JAXGS_UNROLL
  for (int k = 0; k < Pyramid::kEdges; ++k) centre += corners[k];
  for (int i = 0; i < 2; ++i) centre[i] *= 1.0F / Pyramid::kEdges;
  Floats xx{}, xy{}, yy{}, scale{};
  JAXGS_UNROLL
  for (int k = 0; k < Pyramid::kEdges; ++k) {
    const Floats x = corners[k][0] - centre[0], y = corners[k][1] - centre[1];
    xx += x * x, xy += x * y, yy += y * y;
  }
  const Floats inverse = 1 / (xx + yy + Outline::kPoint);
  xx = xx * inverse + Outline::kRounded, xy *= inverse, yy = yy * inverse + Outline::kRounded;
  JAXGS_UNROLL
  for (int k = 0; k < Pyramid::kEdges; ++k) {
    const Floats x = corners[k][0] - centre[0], y = corners[k][1] - centre[1];
    scale = max(scale, yy * x * x - 2 * xy * x * y + xx * y * y);
  }
  scale /= xx * yy - xy * xy;
  outline.centre = centre, outline.spread = {{{scale * xx, scale * xy}, {scale * xy, scale * yy}}};
}

JAXGS_INLINE Outline fisheye_outline(const Field& field, const Pyramid& pyramid) {
  constexpr int kEdges = Pyramid::kEdges;
  Vector<2> corners[kEdges + 1];
  Floats off_axis[kEdges + 1];
  JAXGS_UNROLL
  for (int k = 0; k < kEdges; ++k) {
    const Vector<3>& edge = pyramid.edges[k];
    const Floats across = sqrt(edge[0] * edge[0] + edge[1] * edge[1] + Outline::kPoint);
    off_axis[k] = angle_of(across, edge[2]);
    corners[k] = {edge[0] * (off_axis[k] / across), edge[1] * (off_axis[k] / across)};
  }
  off_axis[kEdges] = off_axis[0];
  Outline outline{{}, {}, pyramid.exists, pyramid.exists};
  fit(corners, outline);
  Mask holds_front = pyramid.axis[2] > 0, holds_back = pyramid.axis[2] < 0;
  Floats sag{};
  JAXGS_UNROLL
  for (int k = 0; k < kEdges; ++k) {
    const Floats arc = pyramid.arc(k), outermost = 0.5F * (off_axis[k] + off_axis[k + 1] + arc);
    const Floats rest = kHalfTurn - outermost, turn = cross(pyramid.edges[k], pyramid.edges[k + 1])[2];
    sag = max(sag, outermost * (1 + 1.5F / (rest * rest)) * (0.125F * arc * arc));
    holds_front &= turn > 0, holds_back &= turn < 0;
    outline.bounded &= rest > Outline::kNearPole, outline.missed &= outermost - arc > field.radius + Outline::kNearPole;
  }
  widen(outline.spread, {sag, sag});
  outline.bounded &= holds_back == 0, outline.missed &= holds_front == 0;
  return outline;
}

JAXGS_INLINE Outline panorama_outline(const Camera& camera, const Field& field, const Pyramid& pyramid) {
  constexpr int kEdges = Pyramid::kEdges;
  constexpr float kRootOfTwo = 1.4142136F, kNearPole = Outline::kNearPole, kBand = Outline::kBand;
  Vector<2> corners[kEdges + 1];
  Floats levels[kEdges + 1], least = infinity(), most = -least;
  JAXGS_UNROLL
  for (int k = 0; k < kEdges; ++k) {
    const Vector<3>& edge = pyramid.edges[k];
    const Lens<Floats> lens = equirect(camera, edge);
    corners[k] = {lens.normalized[0], lens.normalized[1]};
    const Floats apart = corners[k][0] - corners[0][0];
    corners[k][0] += only(apart < -kHalfTurn, all(2 * kHalfTurn)) - only(apart > kHalfTurn, all(2 * kHalfTurn));
    least = min(least, corners[k][0]), most = max(most, corners[k][0]);
    levels[k] = sqrt(edge[0] * edge[0] + edge[2] * edge[2]);
  }
  corners[kEdges] = corners[0], levels[kEdges] = levels[0];
  Outline outline{{}, {}, pyramid.exists, {}};
  fit(corners, outline);
  const Mask encircles = most - least > kHalfTurn - kNearPole;
  Mask plain = encircles == 0;
  Vector<2> sags{};
  Floats top = infinity(), bottom = -top;
  JAXGS_UNROLL
  for (int k = 0; k < kEdges; ++k) {
    const Floats arc = pyramid.arc(k), here = corners[k][1], next = corners[k + 1][1];
    const Floats cosine = 0.5F * (levels[k] + levels[k + 1] - arc), inverse = 1 / cosine;
    const Floats sag =
        min(0.5F * (abs(here) + abs(next) + arc), all(1.0F)) * inverse * (0.125F * kRootOfTwo * arc * arc);
    sags = {max(sags[0], sag * inverse), max(sags[1], sag)}, plain &= cosine > kNearPole;
    top = min(top, 0.5F * (here + next - arc)), bottom = max(bottom, 0.5F * (here + next + arc));
  }
  widen(outline.spread, sags);
  outline.bounded &= is_finite(outline.centre[1]);

  const float half_width = field.high[0] - camera.middle;
  const Floats outermost = abs(outline.centre[0] - camera.middle) + sqrt(Outline::kSlack * outline.spread[0][0]);
  plain &= outermost + kNearPole < 2 * kHalfTurn - half_width;
  top = (encircles & (pyramid.axis[1] < 0)) ? all(-0.5F * kHalfTurn) : top;
  bottom = (encircles & (pyramid.axis[1] > 0)) ? all(0.5F * kHalfTurn) : bottom;
  const Floats height = 0.5F * (bottom - top) + kNearPole;
  const Vector<2> centre = {all(camera.middle), 0.5F * (top + bottom)};
  const Vector<2> squares = {all(kBand * kBand * half_width * half_width), height * height / (1 - 1 / (kBand * kBand))};
  for (int i = 0; i < 2; ++i) {
    outline.centre[i] = plain ? outline.centre[i] : centre[i];
    outline.spread[i][i] = plain ? outline.spread[i][i] : squares[i];
    outline.spread[i][1 - i] = only(plain, outline.spread[i][1 - i]);
  }
  return outline;
}

JAXGS_INLINE void distort_outline(const Camera& camera, const Field& field, Outline& outline) {
  const Floats distance = sqrt(dot(outline.centre, outline.centre));
  const Floats uneven = 0.5F * (outline.spread[0][0] - outline.spread[1][1]), xy = outline.spread[0][1];
  const Floats radius = sqrt(Outline::kSlack * (0.5F * trace(outline.spread) + sqrt(uneven * uneven + xy * xy)));
  const Floats ring = (distance + radius) * (Field::kRings / field.radius);
  Floats bend = all(field.bends[Field::kRings - 1]), shift = all(field.bends[2 * Field::kRings - 1]);
  for (int k = Field::kRings - 1; k > 0; --k) {
    const Mask within = ring < static_cast<float>(k);
    bend = within ? all(field.bends[k - 1]) : bend, shift = within ? all(field.bends[Field::kRings + k - 1]) : shift;
  }
  const Floats share = field.radius / max(distance, field.radius);
  const Floats nearest[2] = {share * outline.centre[0], share * outline.centre[1]};
  const Distorted<Floats> image = camera.distortion.apply(nearest);
  const Vector<2> across = {image.xx, image.xy}, down = {image.xy, image.yy};
  const Vector<2> rest = {outline.centre[0] - nearest[0], outline.centre[1] - nearest[1]};
  const Vector<2> moved = {image.point[0] + dot(across, rest), image.point[1] + dot(down, rest)};
  const Spread<2> bent = mapped(outline.spread, across, down);
  const Floats sag = 0.5F * bend * radius * radius, error = (sag < shift ? sag : shift) + Outline::kSolved;
  for (int i = 0; i < 2; ++i) {
    outline.centre[i] = sag < shift ? moved[i] : outline.centre[i];
    for (int j = 0; j < 2; ++j) outline.spread[i][j] = sag < shift ? bent[i][j] : outline.spread[i][j];
  }
  widen(outline.spread, {error, error});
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

JAXGS_INLINE Spread<3> thickened(Spread<3> spread) {
  const Floats padding = Outline::kThinnest * trace(spread);
  for (int i = 0; i < 3; ++i) spread[i][i] += padding;
  return spread;
}

JAXGS_INLINE Floats outline_area(const Camera& camera, const Outline& outline) {
  const Spread<2>& spread = outline.spread;
  Floats area = all(1.0F);
  for (int i = 0; i < 2; ++i) {
    const auto within = [&](Floats at) JAXGS_LAMBDA { return min(max(at, Floats{}), all(camera.size[i])); };
    area *= within(outline.centre[i] + sqrt(spread[i][i])) - within(outline.centre[i] - sqrt(spread[i][i]));
  }
  area = min(area, kHalfTurn * sqrt(spread[0][0] * spread[1][1] - spread[0][1] * spread[0][1]));
  return only(outline.missed == 0, outline.bounded ? area : all(camera.size[0] * camera.size[1]));
}

// As `_or_box`.
JAXGS_INLINE void shrink_to_box(const Camera& camera, const PixelBox& box, Outline& outline) {
  Outline other{{}, {}, is_finite(box.low[0]), box.low[0] > box.high[0]};
  for (int i = 0; i < 2; ++i) {
    other.centre[i] = 0.5F * (box.low[i] + box.high[i]);
    other.spread[i][i] = 0.5F * Outline::kSlack * (box.high[i] - box.low[i]) * (box.high[i] - box.low[i]);
  }
  const Mask is_smaller = outline_area(camera, other) < outline_area(camera, outline);
  for (int i = 0; i < 2; ++i) {
    outline.centre[i] = is_smaller ? other.centre[i] : outline.centre[i];
    for (int j = 0; j < 2; ++j) outline.spread[i][j] = is_smaller ? other.spread[i][j] : outline.spread[i][j];
  }
  outline.bounded |= is_smaller & other.bounded, outline.missed |= is_smaller & other.missed;
}

JAXGS_APART Outline still_outline(const Camera& camera, const Vector<3>& point, const Spread<3>& own) {
  const Spread<3> spread = thickened(own);
  const Field field(camera);
  Outline outline;
  if (camera.model == Model::kPinhole) {
    outline = pinhole_outline(field, point, spread);
  } else if (camera.model == Model::kOrtho) {
    for (int i = 0; i < 2; ++i) outline.centre[i] = point[i], outline.spread[i] = {spread[i][0], spread[i][1]};
    outline.bounded = is_finite(trace(spread)), outline.missed = Mask{};
  } else {
    const Pyramid pyramid(point, spread);
    outline =
        camera.model == Model::kFisheye ? fisheye_outline(field, pyramid) : panorama_outline(camera, field, pyramid);
  }
  if (camera.distortion_terms > 0) distort_outline(camera, field, outline);
  outline_to_pixels(camera, outline);
  return outline;
}

JAXGS_APART Outline rolling_outline(const Camera& camera, const Vector<3>& point, const Vector<3> (&axes)[3],
                                    Mask wanted) {
  constexpr int kRounds = 4;
  constexpr float kLargeSmear = 0.1F;
  const auto length = [](const float* v) { return sqrt(all(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])); };
  const float per_row = camera.time_per_row();
  const Floats shifting = length(camera.motion.shift), turning = length(camera.motion.turn);
  PixelBox box{{-infinity(), -infinity()}, {infinity(), infinity()}};
  if (camera.numbers.cells != nullptr) {
    const Spread<3> spread = spread_of(axes);
    const Floats distance = sqrt(dot(point, point));
    wanted &= sqrt(trace(spread)) + 0.5F * (shifting + turning * distance) > kLargeSmear * distance;
    box = CellGrid(camera.numbers.cells).box_of(point, thickened(spread), wanted);
  }
  const auto time_at = [&](Floats y)
                           JAXGS_LAMBDA { return (min(max(y, Floats{}), all(camera.size[1])) - 0.5F) * per_row; };
  Floats first = time_at(box.low[1]), last = time_at(box.high[1]);
  Outline outline{};
  JAXGS_NO_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const Turn<float, Floats> turn(camera.motion, 0.5F * (first + last));
    const Vector<3> seen = turn.seen(point),
                    turned[3] = {turn.ahead(axes[0]), turn.ahead(axes[1]), turn.ahead(axes[2])};
    Spread<3> spread = spread_of(turned);
    const Floats furthest = sqrt(dot(seen, seen)) + sqrt(trace(spread));
    const Floats smear = 0.5F * (last - first) * (shifting + turning * furthest);
    widen(spread, {smear, smear, smear});
    const Mask missed = outline.missed;
    outline = still_outline(camera, seen, spread);
    outline.missed |= missed;
    const Floats row = outline.centre[1] - 0.5F, radius = sqrt(outline.spread[1][1]);
    const auto time_of = [&](Floats edge) JAXGS_LAMBDA { return min(max(edge * per_row, first), last); };
    const Floats earliest = time_of(row - radius), latest = time_of(row + radius);
    first = outline.bounded ? earliest : first, last = outline.bounded ? latest : last;
  }
  shrink_to_box(camera, box, outline);
  return outline;
}

// For ellipsoids with these centres and three semi-axes, in the frame of the camera's view matrix. Those that are not
// `wanted` may get a larger outline.
JAXGS_INLINE Outline outline_of(const Camera& camera, const Vector<3>& point, const Vector<3> (&axes)[3], Mask wanted) {
  constexpr float kLarge = 4;
  if constexpr (JAXGS_MAY_ROLL) {
    if (camera.rolling) return rolling_outline(camera, point, axes, wanted);
  }
  const Spread<3> spread = spread_of(axes);
  Outline outline = still_outline(camera, point, spread);
  if (camera.numbers.cells == nullptr) return outline;
  wanted &= outline_area(camera, outline) > kLarge / CellGrid::kCells * camera.size[0] * camera.size[1];
  if (any(wanted))
    shrink_to_box(camera, CellGrid(camera.numbers.cells).box_of(point, thickened(spread), wanted), outline);
  return outline;
}

}  // namespace jaxgs

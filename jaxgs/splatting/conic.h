// The inverse of a Gaussian's blurred covariance on the screen, and the antialiasing factor. `_conic_and_fade` in
// projection.py has the formulas, and says why their derivatives are written out.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

template <typename Number>
struct ConicOf;

// The covariance is M Mᵀ, where M has the rows u and v.
template <>
struct ConicOf<Floats> {
  using Rows = Vector<2, Vector<3>>;

  float blur;
  Vector<3> u, v, normal;
  Vector<2> variances;
  Floats sharp, inverse;  // the determinant before the blur, and 1 over it after
  Vector<3> entries;      // xx, xy and yy

  JAXGS_INLINE ConicOf(const Vector<3>& u, const Vector<3>& v, float blur)
      : blur(blur), u(u), v(v), normal(cross(u, v)) {
    const Floats xx = dot(u, u), yy = dot(v, v);
    sharp = dot(normal, normal);
    inverse = 1 / (sharp + blur * (xx + yy) + blur * blur);
    variances = {xx + blur, yy + blur};
    entries = {variances[1] * inverse, -dot(u, v) * inverse, variances[0] * inverse};
  }

  JAXGS_INLINE Floats fade() const { return sqrt(max(sharp * inverse, Floats{})); }

  // The rows of factor · adj(M Mᵀ) M.
  JAXGS_INLINE Rows times_adjugate(Floats factor) const {
    const Vector<3> scaled = {factor * normal[0], factor * normal[1], factor * normal[2]};
    return {cross(v, scaled), cross(scaled, u)};
  }

  // The conic times M, without the cancellation of `times`.
  JAXGS_INLINE Rows solved() const {
    Rows rows = times_adjugate(inverse);
    for (int a = 0; a < 3; ++a) rows[0][a] += blur * inverse * u[a], rows[1][a] += blur * inverse * v[a];
    return rows;
  }

  JAXGS_INLINE Rows times(const Rows& rows) const {
    Rows product;
    for (int i = 0; i < 2; ++i) {
      for (int a = 0; a < 3; ++a) product[i][a] = entries[i] * rows[0][a] + entries[i + 1] * rows[1][a];
    }
    return product;
  }

  // The gradients of u and v. `d_log_fade` is null without antialiasing.
  JAXGS_INLINE Rows backward(const Vector<3>& d_entries, const Floats* d_log_fade) const {
    const Rows p = solved();
    Rows d_rows{};
    if (d_log_fade != nullptr) d_rows = times_adjugate(blur * *d_log_fade / sharp);
    for (int a = 0; a < 3; ++a) {
      d_rows[0][a] -= 2 * d_entries[0] * p[0][a] + d_entries[1] * p[1][a];
      d_rows[1][a] -= d_entries[1] * p[0][a] + 2 * d_entries[2] * p[1][a];
    }
    return times(d_rows);
  }
};
using Conic = ConicOf<Floats>;

template <int kTangents>
struct ConicOf<Dual<kTangents>> {
  Conic still;
  Vector<2> variances;  // they only give the radii, which have no derivative
  Vector<3, Dual<kTangents>> entries;
  Conic::Rows changes[kTangents];  // the conic times each tangent of M

  JAXGS_INLINE ConicOf(const Vector<3, Dual<kTangents>>& u, const Vector<3, Dual<kTangents>>& v, float blur)
      : still(values_of(u), values_of(v), blur), variances(still.variances) {
    const Conic::Rows p = still.solved();
    for (int i = 0; i < 3; ++i) entries[i].value = still.entries[i];
    for (int t = 0; t < kTangents; ++t) {
      const Conic::Rows& change = changes[t] = still.times({tangents_of(u, t), tangents_of(v, t)});
      entries[0].by[t] = -2 * dot(p[0], change[0]);
      entries[1].by[t] = -(dot(p[1], change[0]) + dot(p[0], change[1]));
      entries[2].by[t] = -2 * dot(p[1], change[1]);
    }
  }

  JAXGS_INLINE Dual<kTangents> fade() const {
    const Floats value = still.fade();
    const Conic::Rows slopes = still.times_adjugate(still.blur * value / still.sharp);
    const auto tangent = [&](int t)
                             JAXGS_LAMBDA { return dot(slopes[0], changes[t][0]) + dot(slopes[1], changes[t][1]); };
    return make_dual<kTangents>(value, tangent);
  }
};

}  // namespace jaxgs

// Rotations from wxyz quaternions, as in rotations.py.
#pragma once

#include "_common/vectors.h"

namespace jaxgs {

// The columns of a unit quaternion's matrix.
template <typename Number>
JAXGS_INLINE void find_axes(const Vector<4, Number>& quat, Vector<3, Number> (&axes)[3]) {
  const auto& [w, x, y, z] = quat.components;
  axes[0] = {1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)};
  axes[1] = {2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)};
  axes[2] = {2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)};
}

// The gradient of a unit quaternion, from that of the columns of its matrix.
JAXGS_INLINE Vector<4> rotation_backward(const Vector<4>& quat, const Vector<3> (&d_axes)[3]) {
  const auto& [w, x, y, z] = quat.components;
  const Vector<3>&a = d_axes[0], &b = d_axes[1], &c = d_axes[2];
  const Floats xy = a[1] + b[0], xz = a[2] + c[0], yz = b[2] + c[1];
  const Floats wx = b[2] - c[1], wy = c[0] - a[2], wz = a[1] - b[0];
  return {2 * (x * wx + y * wy + z * wz), 2 * (w * wx + y * xy + z * xz - 2 * x * (b[1] + c[2])),
          2 * (w * wy + x * xy + z * yz - 2 * y * (a[0] + c[2])),
          2 * (w * wz + x * xz + y * yz - 2 * z * (a[0] + b[1]))};
}

}  // namespace jaxgs

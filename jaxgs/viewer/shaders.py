"""The shaders with which a web page draws a scene by the rules of `render`. They take the place of viser's own.

viser's know only plain Gaussians, and hold each one's covariance in six float16 numbers, which is too coarse for a disc
or a needle. Ours read those numbers as three scales and a rotation. The names of their inputs are viser's.

One formula serves all primitives. Let u be a point in the frame in which a Gaussian is the unit sphere. It has the
depth z · (1 + g · u), where z is the centre's depth and g is the tilt. Its image lies at

    d = (a · u, b · u) / (1 + g · u)

from the centre's, in pixels. So in that frame, the ray of the pixel at d has

    moment = d.y · a − d.x · b,    direction = a × b + g × moment,    m² = |moment|² / |direction|².

That is a ray Gaussian. A surfel has a third scale of 0, and a filter. A plain Gaussian has no tilt, and a blur.
"""

import json
from typing import get_args

import numpy as np

from jaxgs.scene.gaussians import Gaussians, Primitive

_SHARED = """
precision highp float;
precision highp int;
uniform float near;
const float ALPHA_MIN = 1.0 / 255.0;
const float BLUR = 0.3;  // variances, in square pixels
const float FILTER = 0.5;
"""

_VERTEX = """
uniform highp usampler2D textureBuffer;
uniform highp sampler2D textureT_camera_groups;
uniform mat4 projectionMatrixCustom;
uniform vec2 viewport;
uniform float far;
in vec2 position;  // a corner of the quad, at plus or minus 2
in uint sortedIndex;
flat out vec4 color;
flat out vec3 a, b, tilt;
flat out float depth;
out vec2 offset;

uvec4 texel(uint index) {
  uint width = uint(textureSize(textureBuffer, 0).x);
  return texelFetch(textureBuffer, ivec2(index % width, index / width), 0);
}

vec4 poseRow(int row) { return texelFetch(textureT_camera_groups, ivec2(row, 0), 0); }

// The Gaussian's axes in the world, from the numbers of `packed_shapes`.
mat3 axesOf(uvec3 bits) {
  vec2 first = unpackHalf2x16(bits.x), second = unpackHalf2x16(bits.y), third = unpackHalf2x16(bits.z);
  vec3 scales = vec3(first, second.x), rodrigues = vec3(second.y, third);
  float squared = dot(rodrigues, rodrigues);
  vec4 quat = vec4(2.0 * rodrigues, 1.0 - squared) / (1.0 + squared);
  mat3 axes = mat3(1.0);
  for (int i = 0; i < 3; i++) {
    axes[i] = scales[i] * (axes[i] + 2.0 * cross(quat.xyz, cross(quat.xyz, axes[i]) + quat.w * axes[i]));
  }
  return axes;
}

void main() {
  gl_Position = vec4(0.0, 0.0, 2.0, 1.0);  // out of view, so an early return culls the Gaussian
  uvec4 shape = texel(2u * sortedIndex + 1u);
  color = vec4((uvec4(shape.w) >> uvec4(0, 8, 16, 24)) & 255u) / 255.0;
  mat4 toClip = projectionMatrixCustom * transpose(mat4(poseRow(0), poseRow(1), poseRow(2), vec4(0, 0, 0, 1)));
  vec4 clip = toClip * vec4(uintBitsToFloat(texel(2u * sortedIndex).xyz), 1.0);
  depth = clip.w;
  if (depth <= near || depth >= far) return;

  vec2 halfSize = viewport / 2.0;
  vec2 centre = clip.xy / depth * halfSize;
  mat4x3 rows = transpose(mat3x4(toClip) * axesOf(shape.xyz) / depth);
  tilt = rows[3];
  // A plain Gaussian that is far outside the image has the footprint that it would have at the margin.
  vec2 linearAt = GAUSSIAN ? clamp(centre, -1.3 * halfSize, 1.3 * halfSize) : centre;
  a = halfSize.x * rows[0] - linearAt.x * tilt;
  b = halfSize.y * rows[1] - linearAt.y * tilt;
  if (GAUSSIAN) tilt = vec3(0.0);
  if (ANTIALIAS) {
    float sharp = dot(cross(a, b), cross(a, b));
    color.a *= sqrt(sharp / (sharp + BLUR * (dot(a, a) + dot(b, b) + BLUR)));
  }
  if (color.a <= ALPHA_MIN) return;

  // Each side of the image is a plane through the camera, and some of the Gaussian must be on its inside.
  float reach = sqrt(2.0 * log(color.a / ALPHA_MIN));
  float margin = reach * sqrt(GAUSSIAN ? BLUR : FILTER);
  vec2 outside = abs(centre) - halfSize;
  vec2 slopes = vec2(length(sign(centre.x) * a + outside.x * tilt), length(sign(centre.y) * b + outside.y * tilt));
  if (any(greaterThan(outside, reach * slopes + margin))) return;

  // The quad holds the ellipse of the Gaussian's outline. One that reaches the camera's plane may cover any pixel.
  vec2 corner = vec2(position.x, -position.y) / 2.0;  // viser's triangles are clockwise
  offset = corner * halfSize - centre;
  float clear = 1.0 - reach * reach * dot(tilt, tilt);
  if (clear > 0.01) {
    float factor = reach * reach / clear;
    vec2 middle = -factor * vec2(dot(a, tilt), dot(b, tilt));
    float angle = 0.5 * atan(
      2.0 * (factor * dot(a, b) + middle.x * middle.y),
      factor * (dot(a, a) - dot(b, b)) + middle.x * middle.x - middle.y * middle.y + 1e-20
    );
    mat2 sides = mat2(cos(angle), sin(angle), -sin(angle), cos(angle));
    offset = middle;
    for (int i = 0; i < 2; i++) {
      vec3 along = sides[i].x * a + sides[i].y * b;
      float shift = dot(sides[i], middle);
      float extent = sqrt(factor * dot(along, along) + shift * shift + margin * margin) + min(abs(shift), margin);
      offset += corner[i] * extent * sides[i];
    }
  }
  gl_Position = vec4((centre + offset) / halfSize, clip.z / depth, 1.0);
}
"""

_FRAGMENT = """
flat in vec4 color;
flat in vec3 a, b, tilt;
flat in float depth;
in vec2 offset;
out vec4 blended;

void main() {
  vec3 moment = offset.y * a - offset.x * b;
  vec3 direction = cross(a, b) + cross(tilt, moment);
  float lengthSquared = max(dot(direction, direction), 1e-30);
  float squared = dot(moment, moment) / lengthSquared;
  if (GAUSSIAN) {
    float determinant = lengthSquared + BLUR * (dot(a, a) + dot(b, b) + BLUR);
    squared = (dot(moment, moment) + BLUR * dot(offset, offset)) / determinant;
  } else if (depth * (1.0 + dot(tilt, cross(direction, moment)) / lengthSquared) <= near) {
    squared = 1e30;  // it peaks behind the near plane
  }
  if (SURFEL) squared = min(squared, dot(offset, offset) / FILTER);
  float alpha = color.a * exp(-0.5 * squared);
  if (alpha < ALPHA_MIN) discard;
  blended = vec4(color.rgb, alpha);
}
"""

_SCRIPT = """
<script>
{{
  const setSource = WebGL2RenderingContext.prototype.shaderSource;
  WebGL2RenderingContext.prototype.shaderSource = function (shader, source) {{
    if (source.includes("out vec4 vRgba;")) source = {vertex};
    else if (source.includes("in vec4 vRgba;")) source = {fragment};
    setSource.call(this, shader, source);
  }};
}}
</script>
"""


def script(gaussians: Gaussians) -> str:
    """HTML for a page's head. It swaps the shaders for those of this scene, when viser hands its own to WebGL."""
    flags = {name.upper(): name == gaussians.primitive for name in get_args(Primitive)}
    flags["ANTIALIAS"] = gaussians.antialias
    defines = "".join(f"#define {name} {json.dumps(value)}\n" for name, value in flags.items())
    start = f"#version 300 es\n{defines}{_SHARED}"
    return _SCRIPT.format(vertex=json.dumps(start + _VERTEX), fragment=json.dumps(start + _FRAGMENT))


def packed_shapes(scales: np.ndarray, quats: np.ndarray) -> np.ndarray:
    """What to give viser as the `[N,3,3]` covariances, of which it stores the upper triangle.

    The rotation is held as modified Rodrigues parameters: three numbers that are equally precise at every angle.
    """
    quats = np.where(quats[:, :1] < 0, -quats, quats)
    rodrigues = quats[:, 1:] / (np.linalg.norm(quats, axis=1, keepdims=True) + quats[:, :1])
    shapes = np.zeros((len(scales), 3, 3), np.float32)
    shapes[:, *np.triu_indices(3)] = np.c_[scales, rodrigues]
    return shapes

// Each warp culls its tile's list for itself, through two queues in shared memory:
//
//   1. It scans the packed boxes, 128 at a time, and queues the positions of those that meet its patch.
//   2. It loads the splats at 32 of those positions, and queues those whose ellipse meets the patch.
//   3. It hands those on in batches of kBatch, in the order of the list.
//
// A `Patch` must be defined first. Constants: those of its header; kBatch; kPixelStop, the transmittance under which
// a pixel stops; kSurfaces, which asks for the primitive's `hit` and the statistics of depth; kPrimitive, its number;
// kNear of the camera; and kRayPlanes, the number of planes in `Layers.rays`.
#pragma once

#include "share.h"
#include "splatting/depth_statistics.h"
#include "splatting/primitives/table.h"

namespace jaxgs {

using Primitive = PrimitiveOf<kPrimitive>::Type;

// A splat of primitives/gaussian.py, which may be the bounds of another primitive, with the values of the warp's
// channels.
struct alignas(16) Entry {
  float x, y, xx, xy, yy, log2_opacity;
  int position, id;  // in the list and in the scene; an id of -1 marks padding
  float values[4 * kHeldQuads];

  // The backward pass must round as the forward pass did, so the order of operations is fixed.
  __forceinline__ void find_exponents(const Patch& patch, float (&exponents)[kPixels]) const {
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      const float dx = patch.centre(k).x - x, dy = patch.centre(k).y - y;
      exponents[k] = fmaf(fmaf(yy, dy, xy * dx), dy, fmaf(xx * dx, dx, log2_opacity));
    }
  }

  // As `touches` in primitives/gaussian.py: from outside a rectangle, a concave exponent peaks on one of the two
  // sides that face the mean. The margins keep every pixel that the rounding of exponents lets through.
  __forceinline__ bool touches(const Patch& patch) const {
    constexpr float kRounding = 1e-6F, kSlack = 1e-3F;
    const Rectangle centres = patch.centres();
    const float left = centres.left - x, right = centres.right - x, top = centres.top - y, bottom = centres.bottom - y;
    const auto clamp = [](float value, float low, float high) { return min(max(value, low), high); };
    const auto at = [&](float dx, float dy) { return (xx * dx * dx + yy * dy * dy) * (1 - kRounding) + xy * dx * dy; };
    const float near_x = clamp(0, left, right), near_y = clamp(0, top, bottom);
    const float peak = max(at(near_x, clamp(-0.5F * xy * near_x / yy, top, bottom)),
                           at(clamp(-0.5F * xy * near_y / xx, left, right), near_y));
    const bool concave = xx < 0 && 4 * xx * yy > xy * xy;
    return !(concave && peak + log2_opacity < kExponentMin - kSlack);
  }
};

// The ray of a lane's pixel k. Its first kRayPlanes numbers are plane(i).
template <typename Number, typename Plane>
__forceinline__ RayOf<Number> ray_at(const Patch& patch, int k, const Plane& plane) {
  const Ray usual = through_pixel(patch.centre(k).x, patch.centre(k).y);
  RayOf<Number> ray{{}, {}, kRayPlanes > 3};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    ray.direction[i] = i < kRayPlanes ? plane(i) : as<Number>(usual.direction[i]);
    if (3 + i < kRayPlanes) ray.origin[i] = plane(3 + i);
  }
  return ray;
}

// The rays of all of a lane's pixels, which it reads once and keeps in registers.
struct Rays {
  Ray of[kPixels];

  template <typename Arrays>
  __forceinline__ Rays(const Patch& patch, const Arrays& arrays) {
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      if constexpr (kRayPlanes > 0) {
        of[k] = ray_at<float>(patch, k, [&](int i) { return patch.has_pixel(k) ? arrays.rays[i][patch.pixel(k)] : 0; });
      } else {
        of[k] = through_pixel(patch.centre(k).x, patch.centre(k).y);
      }
    }
  }
};

// What a lane's pixels see of an entry. Plain Gaussians need only the entry itself. For surfaces, all lanes also read
// the primitive's row and depth.
struct Layer {
  Primitive shape{};
  float depth = 0;
  float exponents[kPixels];
  decltype(shape.hit(Ray{}, 0, 0)) hits[kPixels] = {};  // only for surfaces

  template <typename Arrays>
  __forceinline__ Layer(const Entry& entry, const Patch& patch, const Rays& rays, const Arrays& arrays) {
    if constexpr (kSurfaces) {
      const Index id = max(entry.id, 0);
      shape = Primitive::from([&](int column) { return arrays.splats[id * Primitive::kColumns + column]; });
      depth = arrays.depths[id];
#pragma unroll
      for (int k = 0; k < kPixels; ++k) {
        hits[k] = shape.hit(rays.of[k], depth, kNear);
        exponents[k] = entry.id < 0 ? -infinity() : hits[k].exponent;
      }
    } else {
      entry.find_exponents(patch, exponents);
    }
  }
};

// Calls use(batch) with the entries before `end` that touch the patch, until it returns false in all lanes alike.
template <bool kBackToFront, typename Arrays, typename Use>
__forceinline__ void walk(const Patch& patch, int end, const Arrays& arrays, const Use& use) {
  constexpr int kScans = 4;  // boxes that a lane loads at a time
  // Both queues are rings. Each has room for what a step adds to the leftovers of the step before, and no more:
  // shared memory bounds how many warps run at a time.
  constexpr unsigned kFoundSize = kWarp * kScans + kWarp, kReadySize = kWarp + kBatch;
  __shared__ int all_found[kWarps][kFoundSize];
  __shared__ Entry all_ready[kWarps][kReadySize];
  int* const found_ring = all_found[warp()];
  Entry* const ready_ring = all_ready[warp()];

  const int length = end - patch.start;
  int scanned = 0, found = 0, tested = 0, ready = 0, used = 0;  // running counts, equal in all lanes
  for (bool last = false; !last;) {
    for (; found - tested < kWarp && scanned < length; scanned += kWarp * kScans) {
      decltype(patch.box(arrays.boxes, 0, false)) boxes[kScans];
      int positions[kScans];
#pragma unroll
      for (int i = 0; i < kScans; ++i) {
        const int step = scanned + kWarp * i + lane();
        positions[i] = kBackToFront ? end - 1 - step : patch.start + step;
        boxes[i] = patch.box(arrays.boxes, positions[i], step < length);
      }
#pragma unroll
      for (int i = 0; i < kScans; ++i) {
        const bool meets = patch.meets(boxes[i]);
        const unsigned votes = ballot(meets);
        if (meets) found_ring[(found + votes_before(votes)) % kFoundSize] = positions[i];
        found += __popc(votes);
      }
    }
    __syncwarp();  // the positions are queued, and the last batch is no longer read

    Entry entry{};
    bool touches = tested + lane() < found;
    if (touches) {
      entry.position = found_ring[(tested + lane()) % kFoundSize], entry.id = arrays.ids[entry.position];
      const float2* splat = reinterpret_cast<const float2*>(arrays.bounds + Index{entry.id} * kSplat);
      const float2 a = splat[0], b = splat[1], c = splat[2];
      entry.x = a.x, entry.y = a.y, entry.xx = b.x, entry.xy = b.y, entry.yy = c.x, entry.log2_opacity = c.y;
#pragma unroll
      for (int c = 0; c < kHeld; ++c) {
        if (patch.has_channel(c)) entry.values[c] = *channel(arrays.values, entry.id, patch.first_channel + c);
      }
      touches = entry.touches(patch);
    }
    const unsigned votes = ballot(touches);
    if (touches) ready_ring[(ready + votes_before(votes)) % kReadySize] = entry;
    ready += __popc(votes), tested = min(tested + kWarp, found);

    last = tested == found && scanned >= length;
    if (last) {  // entries with no opacity fill up the last batch
      const int missing = -ready & (kBatch - 1);
      if (lane() < missing) ready_ring[(ready + lane()) % kReadySize] = {.log2_opacity = -infinity(), .id = -1};
      ready += missing;
    }
    __syncwarp();  // the entries are queued
    for (; ready - used >= kBatch; used += kBatch) {
      if (!use(ready_ring + used % kReadySize)) return;
    }
  }
}

// One entry's step front to back, at one of a lane's pixels.
struct Step {
  int slot, pixel;                            // in the batch, and among the lane's pixels
  bool counts;                                // otherwise the weight is 0
  float transmittance, alpha, weight, depth;  // the first is that before the entry
  Ray ray;
};

// Calls blend(entry, step) for each entry and pixel, and finish(batch) after each batch, until the patch is opaque.
// Pixels start with the transmittance in `entering`, or with 1.
template <typename Arrays, typename Blend, typename Finish>
__forceinline__ void front_to_back(const Patch& patch, const Arrays& arrays, float (&transmittance)[kPixels],
                                   const Blend& blend, const Finish& finish, const float* entering = nullptr) {
#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    transmittance[k] = patch.has_pixel(k) ? 1 : 0;
    if (entering != nullptr && patch.has_pixel(k)) transmittance[k] = entering[patch.pixel(k)];
  }
  const Rays rays(patch, arrays);
  walk<false>(patch, patch.end, arrays, [&](const Entry* batch) {
  // Unrolled, a batch of surfaces would take nearly twice the registers.
#pragma unroll(kSurfaces ? 1 : kBatch)
    for (int i = 0; i < kBatch; ++i) {
      const Entry entry = batch[i];
      if (kSurfaces && entry.id < 0) break;
      const Layer layer(entry, patch, rays, arrays);
      const float least = patch.least_exponent(layer.exponents);
#pragma unroll
      for (int k = 0; k < kPixels; ++k) {
        const float before = transmittance[k];
        const bool counts = (layer.exponents[k] >= least) & (before >= kPixelStop);
        const float alpha = only(counts, min(exp2f(layer.exponents[k]), kAlphaMax));
        transmittance[k] = fmaf(-alpha, before, before);
        blend(entry, Step{i, k, counts, before, alpha, alpha * before, layer.hits[k].depth, rays.of[k]});
      }
    }
    finish(batch);
    bool open = false;
#pragma unroll
    for (int k = 0; k < kPixels; ++k) open |= transmittance[k] >= kPixelStop;
    return ballot(open) != 0;
  });
}

}  // namespace jaxgs

// Walks back to front, and adds each patch's share to the gradients. jaxgs/splatting/compositing.py has the formulas.
//
// A batch goes through two steps. First a lane is its pixels, and leaves in shared memory each Gaussian's weight there
// and the loss's derivative by the logarithm of its alpha. Then a lane is one Gaussian, and sums over a part of the
// patch. Summing across lanes instead would take five shuffles for each Gaussian and each of its nine or more sums.
// Only the second step of a Gaussian can be written in moments, so surfaces do sum their columns' terms across lanes.
//
// Constants: those of the headers; kSumsColumns, which asks for the gradient of the primitive's own columns;
// kSummedChannels, the number of leading channels whose values get one; kAbsolute, which asks for the sums of each
// pixel's |gradient| of the centre's columns; kSumsRays, which asks for the gradient of the planes of rays; and
// kUsesDepth, which says that the loss depends on the statistics of depth.
#pragma once

#include "walk.h"

namespace jaxgs {

struct Arrays {
  const int *ids, *boxes, *starts, *ends, *order;
  const float* coords;  // only `calc_render` has these, and only `render` has boxes
  const float *bounds, *values[3];
  const float *splats, *depths, *rays[6];  // only surfaces have these
  const float* d_images[3];
  const float* d_transmittance;  // null if it is zero
  const float* d_statistics[4];  // the floats of `DepthCotangents`
  const float* transmittance;
  const int *taken, *at_median;
  float *d_splats, *d_values[3], *absolute, *d_depths, *d_rays[6];  // they start as zeros
};

static_assert(Patch::kIsGrid || !kAbsolute);

constexpr int kParts = kWarp / kBatch;  // lanes that share a Gaussian in the second step
static_assert(kBatch % kPatchWidth == 0 && kPixels % 2 == 0, "a part is whole rows, taken two at a time");

// What the first step leaves for the second. The spare elements keep the second step's reads in different banks.
struct Exchange {
  float4 terms[kBatch][kPixels / 2][kWarp + 1];  // the weight and d_log_alpha of two pixels
  float4 d_image[kPixels][kHeldQuads][kWarp + kParts];
  float2 centres[kPixels][Patch::kIsGrid ? 1 : kWarp];  // only for pixels that form no grid
};

// The first step: a lane's pixels on their way back through the list.
class Pixels {
 public:
  __forceinline__ Pixels(const Patch& patch, const Arrays& arrays)
      : patch_(patch), arrays_(arrays), rays_(patch, arrays) {
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      taken_[k] = patch.has_pixel(k) ? arrays.taken[patch.pixel(k)] : 0;
      if (taken_[k] == 0) continue;
      transmittance_[k] = arrays.transmittance[patch.pixel(k)];
      if (arrays.d_transmittance != nullptr) behind_[k] = arrays.d_transmittance[patch.pixel(k)];
      if (kUsesDepth) {
        const auto read = [&](int i) { return arrays.d_statistics[i][patch.pixel(k)]; };
        depths_[k] = {read(0), read(1), read(2), read(3), arrays.at_median[patch.pixel(k)]};
      }
#pragma unroll
      for (int c = 0; c < kHeld; ++c) {
        if (patch.has_channel(c)) cotangent_[k][c] = *channel(arrays.d_images, patch.pixel(k), patch.first_channel + c);
      }
    }
  }

  // How far into the list any pixel of the patch came.
  __forceinline__ int end() const {
    int end = 0;
    for (int k = 0; k < kPixels; ++k) end = max(end, taken_[k]);
    for (int distance = 1; distance < kWarp; distance *= 2) end = max(end, __shfl_xor_sync(kAllLanes, end, distance));
    return end;
  }

  __forceinline__ void share(Exchange& exchange) const {
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      if (!Patch::kIsGrid) exchange.centres[k][lane()] = patch_.centre(k);
#pragma unroll
      for (int quad = 0; quad < kHeldQuads; ++quad) {
        const float* four = cotangent_[k] + 4 * quad;
        exchange.d_image[k][quad][lane() + lane() / kBatch] = {four[0], four[1], four[2], four[3]};
      }
    }
  }

  __forceinline__ void unblend(const Entry* batch, Exchange& exchange) {
    float d_weight[kBatch][kPixels] = {};  // the cotangent's product with the values
    if (kSumsColumns && kGroups > 1 && patch_.leads()) add_other_groups(batch, d_weight);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Entry entry = batch[i];
      const Layer layer(entry, patch_, rays_, arrays_);
      const float least = patch_.least_exponent(layer.exponents);
      float weight[kPixels], d_log_alpha[kPixels];
#pragma unroll
      for (int k = 0; k < kPixels; ++k) {
        const bool counts = (layer.exponents[k] >= least) & (entry.position < taken_[k]);
        const float alpha = only(counts, min(exp2f(layer.exponents[k]), kAlphaMax));
        float contrast = kGroups > 1 ? d_weight[i][k] - behind_[k] : -behind_[k];
#pragma unroll
        for (int c = 0; c < kHeld; ++c) contrast = fmaf(entry.values[c], cotangent_[k][c], contrast);
        if (kUsesDepth) contrast += only(counts, depths_[k].d_weight(layer.hits[k].depth));
        transmittance_[k] = __fdividef(transmittance_[k], 1 - alpha);
        weight[k] = alpha * transmittance_[k];
        d_log_alpha[k] = only(kSumsColumns && alpha < kAlphaMax, weight[k] * contrast);
        behind_[k] = fmaf(alpha, contrast, behind_[k]);
      }
#pragma unroll
      for (int k = 0; k < kPixels; k += 2) {
        exchange.terms[i][k / 2][lane()] = {weight[k], d_log_alpha[k], weight[k + 1], d_log_alpha[k + 1]};
      }
      if (kSumsColumns && kSurfaces && patch_.leads()) add_to_shape(entry, layer, weight, d_log_alpha);
    }
  }

  // Only the leading group of one patch has a share in a pixel's ray, so this needs no atomics.
  __forceinline__ void write_ray_gradients() const {
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      if (!patch_.has_pixel(k)) continue;
#pragma unroll
      for (int i = 0; i < kRayPlanes; ++i) {
        arrays_.d_rays[i][patch_.pixel(k)] = i < 3 ? d_rays_[k].direction[i] : d_rays_[k].origin[i - 3];
      }
    }
  }

 private:
  // Adds the patch's share to the gradient of a surface's columns and depth, and its share to those of the rays.
  // Lane i adds the total of sum i, so that the atomic additions travel to memory together.
  __forceinline__ void add_to_shape(const Entry& entry, const Layer& layer, const float (&weight)[kPixels],
                                    const float (&d_log_alpha)[kPixels]) {
    constexpr int kDepth = Primitive::kColumns, kPosition = Primitive::kPosition;
    float sums[kDepth + 1 + kPosition] = {};  // the columns, the depth and the absolute gradients
    bool counts = false;
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      if (weight[k] == 0) continue;
      counts = true;
      const auto& hit = layer.hits[k];
      const float d_depth = kUsesDepth ? depths_[k].d_depth(hit.depth, weight[k], entry.position + 1) : 0;
      const auto terms = layer.shape.terms(hit, rays_.of[k], layer.depth, kLn2 * d_log_alpha[k], d_depth, kUsesDepth);
      const auto gradient = layer.shape.gradient(terms);
#pragma unroll
      for (int i = 0; i <= kDepth; ++i) sums[i] += gradient[i];
      for (int i = 0; i < kPosition; ++i) sums[kDepth + 1 + i] += abs(gradient[i]);
      if (!kSumsRays) continue;
      const Ray d_ray = layer.shape.ray_gradient(hit, gradient, d_depth);
      d_rays_[k].direction += d_ray.direction;
      d_rays_[k].origin += d_ray.origin;
    }
    if (ballot(counts) == 0) return;
    const float own = deal_totals<kDepth + 1 + kPosition * kAbsolute>(sums);
    if (own == 0) return;
    const Index id = entry.id;
    float* const address = lane() < kDepth    ? arrays_.d_splats + id * kDepth + lane()
                           : lane() == kDepth ? arrays_.d_depths + id
                                              : arrays_.absolute + id * kPosition + (lane() - kDepth - 1);
    atomicAdd(address, own);
  }

  // A splat's gradient depends on all channels, so the leading group reads the others' from global memory.
  __forceinline__ void add_other_groups(const Entry* batch, float (&d_weight)[kBatch][kPixels]) const {
#pragma unroll 1
    for (int c = kHeld; c < kChannels; ++c) {
      float d_image[kPixels];
#pragma unroll
      for (int k = 0; k < kPixels; ++k) d_image[k] = taken_[k] ? *channel(arrays_.d_images, patch_.pixel(k), c) : 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float value = batch[i].id >= 0 ? *channel(arrays_.values, batch[i].id, c) : 0;
#pragma unroll
        for (int k = 0; k < kPixels; ++k) d_weight[i][k] = fmaf(value, d_image[k], d_weight[i][k]);
      }
    }
  }

  const Patch& patch_;
  const Arrays& arrays_;
  const Rays rays_;
  Ray d_rays_[kPixels] = {};
  int taken_[kPixels];
  DepthCotangents<int> depths_[kPixels] = {};
  float transmittance_[kPixels] = {}, behind_[kPixels] = {}, cotangent_[kPixels][4 * kHeldQuads] = {};
};

// The second step: one Gaussian's sums over a part of the patch.
class Sums {
 public:
  __forceinline__ Sums(const Patch& patch, const Entry* batch, const Exchange& exchange) {
    const int own = lane() % kBatch, part = lane() / kBatch;
    const Entry entry = batch[own];
    // The moments of d_log_alpha. On a grid, those along x are first taken in u, the distance from the patch's
    // middle, which is a constant for each column. Then dx = u + middle.
    const float middle = Patch::kIsGrid ? patch.centres().left + 0.5F * (kPatchWidth - 1) - entry.x : 0;
    float m = 0, mu = 0, my = 0, muu = 0, muy = 0, myy = 0;
#pragma unroll
    for (int pair = 0; pair < kBatch / kPatchWidth * (kPixels / 2); ++pair) {  // of rows
      const int first_lane = part * kBatch + pair / (kPixels / 2) * kPatchWidth, first_pixel = pair % (kPixels / 2) * 2;
      const float first_dy = patch.centres().top + (first_lane / kPatchWidth * kPixels + first_pixel) - entry.y;
      float row_m[2] = {}, row_mu[2] = {};
#pragma unroll
      for (int column = 0; column < kPatchWidth; ++column) {
        const float4 terms = exchange.terms[own][first_pixel / 2][first_lane + column];
        const float u = column + 0.5F - 0.5F * kPatchWidth;
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const float weight = k ? terms.z : terms.x, d_log_alpha = k ? terms.w : terms.y, dy = first_dy + k;
          if (Patch::kIsGrid) {
            row_m[k] += d_log_alpha, row_mu[k] = fmaf(d_log_alpha, u, row_mu[k]), muu = fmaf(d_log_alpha, u * u, muu);
          } else {
            const float2 centre = exchange.centres[first_pixel + k][first_lane + column];
            const float2 d = {centre.x - entry.x, centre.y - entry.y}, along = {d_log_alpha * d.x, d_log_alpha * d.y};
            m += d_log_alpha, mu += along.x, my += along.y, muu += along.x * d.x, muy += along.x * d.y,
                myy += along.y * d.y;
          }
#pragma unroll
          for (int quad = 0; quad < kHeldQuads; ++quad) {
            const float4 four = exchange.d_image[first_pixel + k][quad][first_lane + column + part];
            const float d_image[4] = {four.x, four.y, four.z, four.w};
            for (int j = 0; j < 4; ++j) d_values_[4 * quad + j] = fmaf(weight, d_image[j], d_values_[4 * quad + j]);
          }
          if (!kAbsolute) continue;
          const float slope_x = fmaf(2 * entry.xx, u, 2 * entry.xx * middle + entry.xy * dy);
          const float slope_y = fmaf(entry.xy, u, entry.xy * middle + 2 * entry.yy * dy);
          absolute_[0] = fmaf(abs(d_log_alpha), abs(slope_x), absolute_[0]);
          absolute_[1] = fmaf(abs(d_log_alpha), abs(slope_y), absolute_[1]);
        }
      }
#pragma unroll
      for (int k = 0; k < 2 && Patch::kIsGrid; ++k) {
        const float dy = first_dy + k;
        m += row_m[k], mu += row_mu[k], my += row_m[k] * dy, muy += row_mu[k] * dy, myy += row_m[k] * dy * dy;
      }
    }
    const float mx = mu + middle * m;
    d_splat_[0] = -(2 * entry.xx * mx + entry.xy * my), d_splat_[1] = -(entry.xy * mx + 2 * entry.yy * my);
    d_splat_[2] = muu + middle * (mu + mx), d_splat_[3] = muy + middle * my, d_splat_[4] = myy, d_splat_[5] = m;
    id_ = entry.id;
  }

  __forceinline__ void add_to_gradients(const Patch& patch, const Arrays& arrays) const {
    float d_values[4 * kHeldQuads];
#pragma unroll
    for (int c = 0; c < kHeld; ++c) d_values[c] = only(patch.first_channel + c < kSummedChannels, d_values_[c]);
    add<kSummedChannels ? kHeld : 0>(d_values, 1,
                                     [&](int c) { return channel(arrays.d_values, id_, patch.first_channel + c); });
    if (!kSumsColumns || kSurfaces || !patch.leads()) return;
    add<kSplat>(d_splat_, kLn2, [&](int i) { return arrays.d_splats + Index{id_} * kSplat + i; });
    if (kAbsolute) add<2>(absolute_, kLn2, [&](int i) { return arrays.absolute + Index{id_} * 2 + i; });
  }

 private:
  // Totals the parts' sums and adds them, times `factor`, at address(column). The parts take neighbouring columns, so
  // their atomic additions travel to memory together. Zeros are not sent, and those include all of padding and of
  // missing channels.
  template <int kCount, int kFirst = 0, typename Address>
  __forceinline__ void add(const float* sums, float factor, const Address& address) const {
    if constexpr (kFirst < kCount) {
      const float own = deal_totals < kCount - kFirst<kParts ? kCount - kFirst : kParts, kBatch>(sums + kFirst);
      if (own != 0 && id_ >= 0) atomicAdd(address(kFirst + lane() / kBatch), factor * own);
      add<kCount, kFirst + kParts>(sums, factor, address);
    }
  }

  int id_;
  float d_splat_[kSplat], absolute_[2] = {}, d_values_[4 * kHeldQuads] = {};
};

__forceinline__ void run(int block, const Arrays& arrays) {
  __shared__ Exchange exchanges[kWarps];
  Exchange& exchange = exchanges[warp()];
  const Patch patch(block, arrays);
  if (!patch.leads() && patch.first_channel >= kSummedChannels) return;
  Pixels pixels(patch, arrays);
  const int end = pixels.end();
  if (end == 0) return;
  pixels.share(exchange);
  walk<true>(patch, end, arrays, [&](const Entry* batch) {
    pixels.unblend(batch, exchange);
    __syncwarp();  // the terms are complete
    Sums(patch, batch, exchange).add_to_gradients(patch, arrays);
    __syncwarp();  // the terms are no longer read
    return true;
  });
  if (kSumsRays && patch.leads()) pixels.write_ray_gradients();
}

}  // namespace jaxgs

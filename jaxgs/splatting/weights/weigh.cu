// Walks front to back, and adds each patch's share to the Gaussians' sums.
//
// As in the backward pass, a batch goes through two steps. First a lane is its pixels, and leaves each Gaussian's
// weights in shared memory. Then a lane is one Gaussian, and sums over a part of the patch.
//
// Constants: those of the headers, and kValues, the channels to lift, which are split among the groups.
#include "splatting/backends/cuda/patch.h"
// It needs `Patch`.
#include "splatting/backends/cuda/walk.h"

namespace jaxgs {

struct Arrays {
  const int *ids, *boxes, *starts, *ends, *order;
  const float *bounds, *values[3];         // `walk` asks for values of the Gaussians, and there are none
  const float *splats, *depths, *rays[6];  // only surfaces have these
  const float* image;                      // the values to lift
  float *total, *peak;                     // these and `lifted` start as zeros
  int* top;
  float* lifted;
};

constexpr int kLifted = divide_up(kValues, kGroups);  // channels in a group
constexpr int kParts = kWarp / kBatch;                // lanes that share a Gaussian in the second step

// The spare elements keep the second step's reads in different banks.
struct Exchange {
  float weights[kPixels][kBatch][kWarp + 1];
  float values[kPixels][kLifted ? kLifted : 1][kWarp];
};

// The second step. Parts take consecutive runs of kBatch lanes' pixels.
__forceinline__ void add_up(const Exchange& exchange, int id, int first_value, const Arrays& arrays) {
  const int own = lane() % kBatch, first_lane = lane() - own;
  float peak = 0, sums[1 + kLifted] = {};  // the total comes first
#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = exchange.weights[k][own][first_lane + i];
      peak = max(peak, weight), sums[0] += weight;
#pragma unroll
      for (int c = 0; c < kLifted; ++c) sums[1 + c] = fmaf(weight, exchange.values[k][c][first_lane + i], sums[1 + c]);
    }
  }
#pragma unroll
  for (int distance = kBatch; distance < kWarp; distance *= 2) {
    peak = max(peak, __shfl_xor_sync(kAllLanes, peak, distance));
#pragma unroll
    for (int c = 0; c <= kLifted; ++c) sums[c] += __shfl_xor_sync(kAllLanes, sums[c], distance);
  }
  if (peak == 0 || id < 0) return;
  if (first_value == 0 && first_lane == 0) {
    atomicAdd(arrays.total + id, sums[0]);
    // Floats that are not negative have the order of their bits.
    atomicMax(reinterpret_cast<unsigned*>(arrays.peak + id), __float_as_uint(peak));
  }
#pragma unroll
  for (int c = 0; c < kLifted; ++c) {
    if (c % kParts != lane() / kBatch || first_value + c >= kValues) continue;
    atomicAdd(arrays.lifted + Index{id} * kValues + first_value + c, sums[1 + c]);
  }
}

__forceinline__ void run(int block, const Arrays& arrays) {
  __shared__ Exchange exchanges[kWarps];
  Exchange& exchange = exchanges[warp()];
  const Patch patch(block, arrays);
  if (patch.is_outside()) return;
  const int first_value = block % kGroups * kLifted;
  float transmittance[kPixels], heaviest[kPixels] = {};
  int top[kPixels];
#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    top[k] = -1;
#pragma unroll
    for (int c = 0; c < kLifted; ++c) {
      const bool exists = patch.has_pixel(k) && first_value + c < kValues;
      exchange.values[k][c][lane()] = exists ? arrays.image[patch.pixel(k) * kValues + first_value + c] : 0;
    }
  }

  const auto weigh = [&](const Entry& entry, const Step& step) {
    const int k = step.pixel;
    top[k] = step.weight > heaviest[k] ? entry.id : top[k];
    heaviest[k] = max(heaviest[k], step.weight);
    exchange.weights[k][step.slot][lane()] = step.weight;
  };
  front_to_back(patch, arrays, transmittance, weigh, [&](const Entry* batch) {
    __syncwarp();  // the weights are complete
    add_up(exchange, batch[lane() % kBatch].id, first_value, arrays);
    __syncwarp();  // the weights are no longer read
  });

#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    if (patch.has_pixel(k) && first_value == 0) arrays.top[patch.pixel(k)] = top[k];
  }
}

}  // namespace jaxgs

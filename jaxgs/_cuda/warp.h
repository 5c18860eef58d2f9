// What all CUDA kernels of jaxgs use. Their warps work alone, so none needs a barrier for the whole block.
#pragma once

namespace jaxgs {

using Index = long long;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

__forceinline__ int lane() { return threadIdx.x % kWarp; }
__forceinline__ int warp() { return threadIdx.x / kWarp; }

__forceinline__ Index thread(int block) { return Index{block} * kThreads + threadIdx.x; }

// Bit i is lane i's vote.
__forceinline__ unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

// How many of the lanes before this one voted.
__forceinline__ int votes_before(unsigned votes) { return __popc(votes & ((1U << lane()) - 1)); }

// The sum over the lanes, in all of them.
template <typename T>
__forceinline__ T sum_lanes(T term) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) term += __shfl_xor_sync(kAllLanes, term, distance);
  return term;
}

// Totals kCount sums over the lanes that lie a multiple of kStride apart. The i-th of those lanes gets total i, and
// any further lanes get 0. Each exchange halves the sums that a lane is left with, so this takes about one shuffle
// for each sum, where `sum_lanes` takes five.
template <int kCount, int kStride = 1>
__forceinline__ float deal_totals(const float* sums) {
  static_assert(kCount * kStride <= kWarp);
  if constexpr (kStride == kWarp) {
    return sums[0];
  } else {
    constexpr int kPairs = divide_up(kCount, 2);
    const bool takes_odd = lane() & kStride;
    float kept[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float even = sums[2 * i], odd = 2 * i + 1 < kCount ? sums[2 * i + 1] : 0;
      kept[i] = (takes_odd ? odd : even) + __shfl_xor_sync(kAllLanes, takes_odd ? even : odd, kStride);
    }
    return deal_totals<kPairs, 2 * kStride>(kept);
  }
}

}  // namespace jaxgs

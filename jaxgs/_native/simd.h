// Vectors as wide as the variant's registers, through the vector types of GCC and Clang.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define JAXGS_INLINE inline __attribute__((always_inline))
#define JAXGS_LAMBDA __attribute__((always_inline))  // inlines a lambda, whose captures can then stay in registers

namespace jaxgs {

constexpr int kLanes = JAXGS_LANES;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLn2 = 0.6931471805599453F;
constexpr float kLog2E = 1.4426950408889634F;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Quad = float __attribute__((vector_size(16)));
using Mask = Ints;  // what a comparison gives: all bits set where it holds

template <typename To, typename From>
JAXGS_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

template <typename Vector = Floats, typename T>
JAXGS_INLINE Vector load(const T* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <typename Vector, typename T>
JAXGS_INLINE void store(Vector vector, T* to) {
  std::memcpy(to, &vector, sizeof(vector));
}

// The vector whose lane i is element(i).
template <typename Vector = Floats, typename Element, std::size_t... kLane>
JAXGS_INLINE Vector by_lane(const Element& element, std::index_sequence<kLane...> /*lanes*/) {
  return Vector{element(int{kLane})...};
}
template <typename Vector = Floats, typename Element>
JAXGS_INLINE Vector by_lane(const Element& element) {
  return by_lane<Vector>(element, std::make_index_sequence<kLanes>());
}

JAXGS_INLINE Floats all(float value) { return value - Floats{}; }
JAXGS_INLINE Ints all(std::int32_t value) { return value - Ints{}; }
JAXGS_INLINE Ints truncate(Floats x) { return __builtin_convertvector(x, Ints); }
JAXGS_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
JAXGS_INLINE Floats only(Mask mask, Floats x) { return bit_cast<Floats>(mask & bit_cast<Ints>(x)); }
JAXGS_INLINE Floats abs(Floats x) { return only(all(INT32_MAX), x); }
JAXGS_INLINE Mask is_finite(Floats x) { return abs(x) < kInfinity; }

// The few operations that vector types lack. `fma` rounds alike wherever it is inlined; a · b + c need not.
// `min` and `max` give b if a is NaN. `set_lanes` has a bit for each lane of a mask.
#if defined(__AVX512DQ__) && JAXGS_LANES == 16
JAXGS_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
JAXGS_INLINE Floats sqrt(Floats x) { return _mm512_maskz_sqrt_ps(0xFFFF, x); }
JAXGS_INLINE Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
JAXGS_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
JAXGS_INLINE unsigned set_lanes(Mask mask) { return _mm512_movepi32_mask(bit_cast<__m512i>(mask)); }
#elif defined(__AVX2__) && JAXGS_LANES == 8
JAXGS_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
JAXGS_INLINE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
JAXGS_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
JAXGS_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
JAXGS_INLINE unsigned set_lanes(Mask mask) { return _mm256_movemask_ps(bit_cast<Floats>(mask)); }
#elif defined(__x86_64__) && JAXGS_LANES == 4
JAXGS_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
JAXGS_INLINE Floats sqrt(Floats x) { return _mm_sqrt_ps(x); }
JAXGS_INLINE Floats min(Floats a, Floats b) { return _mm_min_ps(a, b); }
JAXGS_INLINE Floats max(Floats a, Floats b) { return _mm_max_ps(a, b); }
JAXGS_INLINE unsigned set_lanes(Mask mask) { return _mm_movemask_ps(bit_cast<Floats>(mask)); }
#elif JAXGS_LANES == 4
JAXGS_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
JAXGS_INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
JAXGS_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
JAXGS_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
JAXGS_INLINE unsigned set_lanes(Mask mask) { return vaddvq_u32(bit_cast<uint32x4_t>(mask & Ints{1, 2, 4, 8})); }
#else  // vectors wider than the registers, to test one variant's layout on another's processor
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline Floats sqrt(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline unsigned set_lanes(Mask mask) {
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= (mask[lane] & 1U) << lane;
  return bits;
}
#endif

JAXGS_INLINE bool any(Mask mask) { return set_lanes(mask) != 0; }
JAXGS_INLINE Ints min(Ints a, Ints b) { return a < b ? a : b; }
JAXGS_INLINE Ints max(Ints a, Ints b) { return a > b ? a : b; }

// NaN becomes `low`.
JAXGS_INLINE Floats clamp(Floats x, float low, float high) { return min(max(x, all(low)), all(high)); }

// Lane i of the result is lane Pick::lane(i) of a and b laid end to end.
template <typename Pick, std::size_t... kLane>
JAXGS_INLINE Floats shuffle(Floats a, Floats b, std::index_sequence<kLane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::lane(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::lane(kLane)...});
#endif
}
template <typename Pick>
JAXGS_INLINE Floats shuffle(Floats a, Floats b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<kLanes>());
}

JAXGS_INLINE Quad quad_of(Floats x, int first) { return load<Quad>(reinterpret_cast<const float*>(&x) + first); }

// A vector of quads, of which the i-th is at place(i).
template <typename Place>
JAXGS_INLINE Floats join_quads(const Place& place) {
#if defined(__AVX2__) && JAXGS_LANES == 8
  return _mm256_set_m128(load<Quad>(place(1)), load<Quad>(place(0)));  // GCC would go through the stack
#elif defined(__AVX512DQ__) && JAXGS_LANES == 16
  Floats quads = _mm512_maskz_broadcast_f32x4(0xFFFF, load<Quad>(place(0)));
  for (int i = 1; i < 4; ++i) quads = _mm512_mask_broadcast_f32x4(quads, 0xF << 4 * i, load<Quad>(place(i)));
  return quads;
#else
  return by_lane([&](int lane) { return load<Quad>(place(lane / 4))[lane % 4]; });
#endif
}

// A vector of quads that are `stride` apart.
JAXGS_INLINE Floats load_quads(const float* first, std::int64_t stride) {
  return join_quads([=](int quad) { return first + quad * stride; });
}

// In each group of four lanes: the even (0) or odd (1) lanes of a, then those of b.
template <int kParity>
struct Alternate {
  static constexpr int lane(int i) { return i / 4 * 4 + i % 2 * 2 + kParity + i % 4 / 2 * kLanes; }
};

// The sums of the lanes of four vectors.
JAXGS_INLINE Quad sum_lanes(Floats a, Floats b, Floats c, Floats d) {
  const auto pairs = [](Floats u, Floats v) { return shuffle<Alternate<0>>(u, v) + shuffle<Alternate<1>>(u, v); };
  const Floats sums = pairs(pairs(a, b), pairs(c, d));
  Quad total = quad_of(sums, 0);
  for (int i = 4; i < kLanes; i += 4) total += quad_of(sums, i);
  return total;
}

JAXGS_INLINE float sum_lanes(Floats x) {
  Quad total = quad_of(x, 0);
  for (int i = 4; i < kLanes; i += 4) total += quad_of(x, i);
  const Quad halves = total + Quad{total[2], total[3], total[2], total[3]};
  return halves[0] + halves[1];
}

// In each group of four lanes: the first (0) or last (1) two lanes of a and b, by turns.
template <int kHalf>
struct Interleave {
  static constexpr int lane(int i) { return i / 4 * 4 + kHalf * 2 + i % 4 / 2 + i % 2 * kLanes; }
};

// Transposes the 4 × 4 matrix in each group of four lanes.
JAXGS_INLINE void transpose_quads(const Floats* from, Floats* to) {
  const Floats a = shuffle<Interleave<0>>(from[0], from[2]), b = shuffle<Interleave<0>>(from[1], from[3]);
  const Floats c = shuffle<Interleave<1>>(from[0], from[2]), d = shuffle<Interleave<1>>(from[1], from[3]);
  to[0] = shuffle<Interleave<0>>(a, b), to[1] = shuffle<Interleave<1>>(a, b);
  to[2] = shuffle<Interleave<0>>(c, d), to[3] = shuffle<Interleave<1>>(c, d);
}

// Four columns of `kLanes` rows that are `stride` apart.
JAXGS_INLINE void load_transposed(const float* rows, std::int64_t stride, Floats* columns) {
  Floats quads[4];
  for (int i = 0; i < 4; ++i) quads[i] = load_quads(rows + i * stride, 4 * stride);
  transpose_quads(quads, columns);
}

JAXGS_INLINE void store_transposed(const Floats* columns, float* rows, std::int64_t stride) {
  Floats quads[4];
  transpose_quads(columns, quads);
  for (int row = 0; row < kLanes; ++row) store(quad_of(quads[row % 4], row / 4 * 4), rows + row * stride);
}

JAXGS_INLINE Floats power_of_two(Ints exponent) { return bit_cast<Floats>((exponent + 127) << 23); }

// 2^x to 2 parts in 10⁷ for x from −125 to 127, and any bits for other x.
JAXGS_INLINE Floats exp2_in_range(Floats x) {
  const auto near_zero = [](Floats f) JAXGS_LAMBDA {
    Floats power = all(1.326472731e-3F);
    for (const float c : {9.671512991e-3F, 5.550733581e-2F, 2.402224243e-1F, 6.931470037e-1F, 1.0F}) {
      power = fma(power, f, all(c));
    }
    return power;
  };
#if defined(__AVX512DQ__) && JAXGS_LANES == 16
  const Floats whole = _mm512_maskz_roundscale_ps(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  return _mm512_maskz_scalef_ps(0xFFFF, near_zero(x - whole), whole);
#else
  constexpr float kRounder = 12582912.0F;  // adding 1.5 · 2²³ leaves the nearest integer in the low bits
  const Floats rounded = x + kRounder;
  return bit_cast<Floats>(bit_cast<Words>(near_zero(x - (rounded - kRounder))) + (bit_cast<Words>(rounded) << 23));
#endif
}

// The smaller of 2^x and `limit`, which is at most 1, for any x from −125 on.
JAXGS_INLINE Floats exp2_up_to(Floats x, float limit) {
#if defined(__AVX512DQ__) && JAXGS_LANES == 16
  return min(exp2_in_range(x), all(limit));  // here a larger x gives infinity or NaN
#else
  // Floats that are not negative have the order of their bits. Integer comparisons leave the multipliers free.
  const auto at_most = [](Floats y, float most) {
    return bit_cast<Floats>(min(bit_cast<Ints>(y), bit_cast<Ints>(all(most))));
  };
  return at_most(exp2_in_range(at_most(x, 0)), limit);
#endif
}

}  // namespace jaxgs

// The numbers that the formulas of projection and alpha are written in. The native kernels and the CUDA kernels share
// them.
//
// `Floats` holds one number for each Gaussian that is worked on at once: a SIMD vector on a CPU, and a single float
// in a GPU thread. A comparison gives a `Mask`. NVRTC has no standard library, so the formulas use none.
#pragma once

#ifdef JAXGS_LANES

#include "_native/elementary.h"

#define JAXGS_UNROLL
#define JAXGS_NO_UNROLL _Pragma("GCC unroll 1")
#define JAXGS_APART inline __attribute__((noinline))  // for long, rare paths, which would slow down the usual ones

namespace jaxgs {

JAXGS_INLINE Floats infinity() { return all(kInfinity); }

constexpr int kWorkedOnAtOnce = kLanes;
JAXGS_INLINE Floats read_lanes(const float* numbers) { return load(numbers); }
JAXGS_INLINE float in_lane(const Floats& x, int lane) { return x[lane]; }
JAXGS_INLINE bool in_lane(const Mask& mask, int lane) { return mask[lane] != 0; }
JAXGS_INLINE void set_lane(Floats& x, int lane, float value) { x[lane] = value; }

}  // namespace jaxgs

#else

#define JAXGS_INLINE __forceinline__
#define JAXGS_LAMBDA
#define JAXGS_NO_UNROLL _Pragma("unroll 1")
#define JAXGS_APART __forceinline__     // a kernel is compiled for its one path
#define JAXGS_UNROLL _Pragma("unroll")  // an array stays in registers only if all its indices are constants

namespace jaxgs {

using Floats = float;
using Mask = bool;

constexpr float kLn2 = 0.6931471805599453F;
constexpr float kLog2E = 1.4426950408889634F;

JAXGS_INLINE float infinity() { return __int_as_float(0x7F800000); }
JAXGS_INLINE float all(float value) { return value; }
JAXGS_INLINE bool any(bool mask) { return mask; }
JAXGS_INLINE float only(bool mask, float x) { return mask ? x : 0.0F; }
JAXGS_INLINE float abs(float x) { return fabsf(x); }
JAXGS_INLINE bool is_finite(float x) { return fabsf(x) < infinity(); }
JAXGS_INLINE float min(float a, float b) { return fminf(a, b); }
JAXGS_INLINE float max(float a, float b) { return fmaxf(a, b); }
JAXGS_INLINE int min(int a, int b) { return a < b ? a : b; }
JAXGS_INLINE int max(int a, int b) { return a > b ? a : b; }
JAXGS_INLINE float fma(float a, float b, float c) { return fmaf(a, b, c); }
JAXGS_INLINE float sqrt(float x) { return sqrtf(x); }
JAXGS_INLINE float exp(float x) { return expf(x); }
JAXGS_INLINE float log(float x) { return logf(x); }
JAXGS_INLINE float atan2(float y, float x) { return atan2f(y, x); }

constexpr int kWorkedOnAtOnce = 1;
JAXGS_INLINE float read_lanes(const float* numbers) { return *numbers; }
JAXGS_INLINE float in_lane(float x, int /*lane*/) { return x; }
JAXGS_INLINE bool in_lane(bool mask, int /*lane*/) { return mask; }
JAXGS_INLINE void set_lane(float& x, int /*lane*/, float value) { x = value; }

}  // namespace jaxgs

#endif

// The part of CUDA that the kernels use, for a CPU's compiler.
//
// Warps run one after another. The 32 lanes of a warp are coroutines: each runs alone until its next barrier, vote or
// shuffle, and only then does the next one start. So a lane that reads what another has not yet written, or has
// already overwritten, gets a wrong value in one of the two orders. Shared memory starts as NaNs in each block.
#pragma once

#define _XOPEN_SOURCE 700  // macOS hides ucontext.h without it
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

// AddressSanitizer guards only ordinary variables. Without it, shared memory has a section that can be overwritten.
#if defined(__ELF__) && !defined(__SANITIZE_ADDRESS__)
#define JAXGS_SHARED_SECTION
#define __shared__ static __attribute__((section("jaxgs_shared")))
extern "C" __attribute__((weak)) char __start_jaxgs_shared[], __stop_jaxgs_shared[];
#else
#define __shared__ static
#endif

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) int4 {
  int x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
static struct {
  unsigned x;
} threadIdx, blockIdx;

#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define fmaf __builtin_fmaf
#define ceilf __builtin_ceilf
#define floorf __builtin_floorf
#define sqrtf __builtin_sqrtf
#define expf __builtin_expf
#define exp2f __builtin_exp2f
#define ldexpf __builtin_ldexpf
#define logf __builtin_logf
#define atan2f __builtin_atan2f
#define __popc __builtin_popcount

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline void atomicAdd(float* target, float term) { *target += term; }
inline void atomicMax(unsigned* target, unsigned value) { *target = *target > value ? *target : value; }

namespace emulator {

constexpr int kLanes = 32, kStackBytes = 1 << 18;
constexpr int kFinished = 0;  // where a lane waits at the kernel's end; elsewhere that is a line of the source

// The C library's longjmp makes AddressSanitizer take a coroutine's stack for the thread's. The built-in one does not.
#if defined(__x86_64__)
using Place = void* [5];
#define JAXGS_SAVE(place) __builtin_setjmp(place)
#define JAXGS_JUMP(place) __builtin_longjmp(place, 1)
#else
using Place = jmp_buf;
#define JAXGS_SAVE(place) _setjmp(place)
#define JAXGS_JUMP(place) _longjmp(place, 1)
#endif
#define JAXGS_SWITCHES_STACKS __attribute__((noinline, no_sanitize("address", "undefined")))

struct Lane {
  Place place;
  int waits_at;
  unsigned offered;
};

static Lane lanes[kLanes];
static Place scheduler;
static unsigned words[kLanes], votes;  // what the lanes offered where they last met
static void (*kernel)(void**);
static void** arguments;

JAXGS_SWITCHES_STACKS static void jump(Place to) { JAXGS_JUMP(to); }

JAXGS_SWITCHES_STACKS static void switch_to(Place to, Place from) {
  if (!JAXGS_SAVE(from)) jump(to);
}

// Returns once all lanes of the warp have come to `line`.
static void meet(int line, unsigned word) {
  Lane& lane = lanes[threadIdx.x % kLanes];
  lane.waits_at = line, lane.offered = word;
  switch_to(scheduler, lane.place);
  // Other lanes have run. Clang cannot see that they wrote to shared memory, and would keep it in registers.
  asm volatile("" ::: "memory");
}

static void lane_main() {
  for (;;) meet(kFinished, 0), kernel(arguments);
}

JAXGS_SWITCHES_STACKS static void start_lane(char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, lane_main, 0);
  if (!JAXGS_SAVE(scheduler)) setcontext(&context);
}

// Returns 0, or else the line at which some lanes wait for others that will never come.
static int run_warp(int warp, bool reverse) {
  for (;;) {
    for (int turn = 0; turn < kLanes; ++turn) {
      const int lane = reverse ? kLanes - 1 - turn : turn;
      threadIdx.x = warp * kLanes + lane;
      switch_to(lanes[lane].place, scheduler);
    }
    const int line = lanes[0].waits_at;
    votes = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lanes[lane].waits_at != line) return line == kFinished ? lanes[lane].waits_at : line;
      words[lane] = lanes[lane].offered, votes |= (words[lane] & 1) << lane;
    }
    if (line == kFinished) return 0;
  }
}

// Returns as `run_warp` does. With `reverse`, blocks, warps and lanes all run last to first.
static int launch(void (*entry)(void**), void** pointers, int blocks, int threads, bool reverse) {
  kernel = entry, arguments = pointers;
  char* stacks = static_cast<char*>(malloc(kLanes * kStackBytes));
  for (threadIdx.x = 0; threadIdx.x < kLanes; ++threadIdx.x) start_lane(stacks + threadIdx.x * kStackBytes);
  const int warps = threads / kLanes;
  int stuck = 0;
  for (int block = 0; block < blocks && !stuck; ++block) {
    blockIdx.x = reverse ? blocks - 1 - block : block;
#ifdef JAXGS_SHARED_SECTION
    if (__start_jaxgs_shared) memset(__start_jaxgs_shared, 0xFF, __stop_jaxgs_shared - __start_jaxgs_shared);
#endif
    for (int warp = 0; warp < warps && !stuck; ++warp) stuck = run_warp(reverse ? warps - 1 - warp : warp, reverse);
  }
  free(stacks);
  return stuck;
}

}  // namespace emulator

inline void __syncwarp(int line = __builtin_LINE()) { emulator::meet(line, 0); }

inline unsigned __ballot_sync(unsigned /*all lanes*/, bool vote, int line = __builtin_LINE()) {
  emulator::meet(line, vote);
  return emulator::votes;
}

template <typename T>
T __shfl_xor_sync(unsigned /*all lanes*/, T value, int distance, int line = __builtin_LINE()) {
  emulator::meet(line, __builtin_bit_cast(unsigned, value));
  return __builtin_bit_cast(T, emulator::words[(threadIdx.x ^ distance) % emulator::kLanes]);
}

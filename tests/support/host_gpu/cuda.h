// As much of CUDA C++ as our kernels use. A warp's lanes are coroutines, which meet at a shuffle.

#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__ inline
#define erff __builtin_erff
#define expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define rintf __builtin_rintf
#define tanhf __builtin_tanhf
#define rsqrtf(x) (1 / __builtin_sqrtf(x))

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static void *scheduler[5], *lanes[32][5];
static char stacks[32][1 << 16];
static bool is_done[32];
static float offered[32];
static void (*body)();
static void** parameters;

inline float widen(unsigned short half) { return __builtin_bit_cast(_Float16, half); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

inline unsigned short to_fp8(float value) {
  const float size = fminf(__builtin_fabsf(value), 448);
  const int exponent = size < 0x1p-6f ? -6 : __builtin_ilogbf(size);
  return (value < 0) << 7 | (8 * (exponent + 6) + int(rintf(__builtin_ldexpf(size, 3 - exponent))));
}

inline unsigned short to_fp8_pair(float low, float high) { return to_fp8(low) | to_fp8(high) << 8; }

// swapcontext would make a system call each time.
[[gnu::noinline]] static void resume(void** place) { __builtin_longjmp(place, 1); }
[[gnu::noinline]] static void hand_over(void** from, void** to) {
  if (!__builtin_setjmp(from)) resume(to);
}

inline float __shfl_xor_sync(unsigned, float value, int apart) {
  const int lane = threadIdx.x % 32;
  offered[lane] = value;
  hand_over(lanes[lane], scheduler);
  value = offered[lane ^ apart];
  hand_over(lanes[lane], scheduler);
  return value;
}

static void serve() {
  for (const int lane = threadIdx.x;; is_done[lane] = true) {
    hand_over(lanes[lane], scheduler);
    body();
  }
}

[[gnu::constructor]] static void start_lanes() {
  for (threadIdx.x = 0; threadIdx.x < 32; ++threadIdx.x) {
    static ucontext_t lane;
    getcontext(&lane);
    lane.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
    makecontext(&lane, serve, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&lane);
  }
}

static void run_warp(int first) {
  memset(is_done, false, 32);
  while (memchr(is_done, false, 32))
    for (int lane = 0; lane < 32; ++lane)
      if (!is_done[lane]) threadIdx.x = first + lane, hand_over(scheduler, lanes[lane]);
}

struct Call {  // Braces evaluate its arguments in order.
  template <typename... Types>
  Call(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
};

template <typename... Types>
void call(void (*kernel)(Types...)) {
  void** next = parameters;
  Call{kernel, *static_cast<Types*>(*next++)...};
}

template <typename... Types>
bool takes(void (*)(Types...), const char* sizes) {
  const char own[] = {sizeof(Types)..., 0};
  return !strcmp(own, sizes);
}

#define LAUNCH(...)                                                                   \
  extern "C" int launch(unsigned blocks, unsigned threads, void** given, char* sizes) { \
    if (!takes(&__VA_ARGS__, sizes)) return false;                                    \
    parameters = given, blockDim.x = threads, body = [] { call(&__VA_ARGS__); };      \
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)                           \
      for (unsigned first = 0; first < threads; first += 32) run_warp(first);         \
    return true;                                                                      \
  }

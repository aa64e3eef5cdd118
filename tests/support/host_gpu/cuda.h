// As much of CUDA C++ as our kernels use. A block's threads are coroutines.

#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define erff __builtin_erff
#define exp2f __builtin_exp2f
#define expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define rintf __builtin_rintf
#define tanhf __builtin_tanhf
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define rsqrtf(x) (1 / __builtin_sqrtf(x))

enum State : char { running, at_barrier, done };

static struct { unsigned x; } blockIdx, blockDim, gridDim, threadIdx;
static void *scheduler[5], *threads[1024][5];
static char stacks[1024][1 << 16];
static State states[1024];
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

inline void pause(State state) {
  states[threadIdx.x] = state;
  hand_over(threads[threadIdx.x], scheduler);
}

inline void __syncwarp() { pause(running); }
inline void __syncthreads() { pause(at_barrier); }

// What `read` makes of the values of this warp's lanes.
template <typename Value, typename Read>
auto across_warp(Value value, Read read) {
  static Value offered[32];
  offered[threadIdx.x % 32] = value;
  __syncwarp();
  const auto result = read(offered, threadIdx.x % 32);
  __syncwarp();
  return result;
}

template <typename Value>
Value __shfl_xor_sync(unsigned, Value value, int apart) {
  return across_warp(value, [=](Value* all, int lane) { return all[lane ^ apart]; });
}

template <typename Value>
Value __shfl_up_sync(unsigned, Value value, int apart) {
  return across_warp(value, [=](Value* all, int lane) { return all[lane - (lane >= apart) * apart]; });
}

template <typename Value>
Value __shfl_sync(unsigned, Value value, int source) {
  return across_warp(value, [=](Value* all, int) { return all[source % 32]; });
}

inline int __syncthreads_count(bool holds) {
  static int count;
  count += holds;
  __syncthreads();
  const int result = count;
  __syncthreads();
  count = 0;
  __syncthreads();
  return result;
}

template <typename Value>
Value atomicAdd(Value* sum, decltype(+*sum) term) { return (*sum += term) - term; }

template <typename Value> Value min(Value a, Value b) { return b < a ? b : a; }
template <typename Value> Value max(Value a, Value b) { return b > a ? b : a; }

inline float half_of(unsigned pair, int which) { return widen(pair >> 16 * which); }

inline unsigned times_plus(unsigned a, unsigned b, unsigned c) {
  const auto own = [=](int n) { return to_half(half_of(a, n) * half_of(b, n) + half_of(c, n)); };
  return own(0) | unsigned(own(1)) << 16;
}

inline unsigned times(unsigned a, unsigned b) { return times_plus(a, b, 0); }

// By the figures of mma.m16n8k16 in the PTX manual.
inline void add_product(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  static float left[16][16], right[8][16];
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int n = 0; n < 8; ++n)
    left[row + n / 2 % 2 * 8][column + n / 4 * 8 + n % 2] = half_of(a[n / 2], n % 2);
  for (int n = 0; n < 4; ++n) right[row][column + n / 2 * 8 + n % 2] = half_of(b[n / 2], n % 2);
  __syncwarp();
  for (int n = 0; n < 4; ++n)
    for (int k = 0; k < 16; ++k) sums[n] += left[row + n / 2 * 8][k] * right[column + n % 2][k];
  __syncwarp();
}

inline unsigned transposed(unsigned pair) {
  return across_warp(pair, [](unsigned* all, int lane) {
    const auto own = [=](int n) { return all[lane % 4 * 8 + 4 * n + lane / 8] >> lane / 4 % 2 * 16; };
    return own(0) & 0xFFFF | own(1) << 16;
  });
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned result = 0;
  for (int n = 0; n < 4; ++n)
    result |= ((1ull * high << 32 | low) >> 8 * (choices >> 4 * n & 7) & 255) << 8 * n;
  return result;
}

static void serve() {
  for (;; body()) pause(done);
}

static void start_threads() {
  static unsigned started;
  for (; started < blockDim.x; ++started) {
    static ucontext_t thread;
    getcontext(&thread);
    thread.uc_stack = {stacks[threadIdx.x = started], 0, sizeof stacks[0]};
    makecontext(&thread, serve, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&thread);
  }
}

// Each warp runs to the next barrier before another starts, which shows one that is missing.
static void run_block() {
  for (memset(states, at_barrier, blockDim.x); memchr(states, at_barrier, blockDim.x);)
    for (State* warp = states; warp < states + blockDim.x; warp += 32) {
      for (int lane = 0; lane < 32; ++lane)
        if (warp[lane] == at_barrier) warp[lane] = running;
      while (memchr(warp, running, 32))
        for (int lane = 0; lane < 32; ++lane)
          if (warp[lane] == running)
            hand_over(scheduler, threads[threadIdx.x = warp - states + lane]);
    }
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

#define LAUNCH(...)                                                                  \
  extern "C" int launch(unsigned blocks, unsigned size, void** given, char* sizes) { \
    if (!takes(&__VA_ARGS__, sizes)) return false;                                   \
    parameters = given, body = [] { call(&__VA_ARGS__); };                           \
    gridDim.x = blocks, blockDim.x = size;                                           \
    start_threads();                                                                 \
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();             \
    return true;                                                                     \
  }

// The kernels between an encoder's products. They include no header: NVRTC's wheel has none.

constexpr int LANES = 32;

// Eight values, as one 16-byte or 8-byte access.
struct alignas(16) Halves { unsigned short bits[8]; };
struct alignas(8) Fp8s { unsigned short pairs[4]; };

__device__ void add(float (&sums)[8], Halves values) {
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(values.bits[n]));
    sums[n] += value;
  }
}

__device__ Halves to_halves(const float (&values)[8]) {
  Halves result;
#pragma unroll
  for (int n = 0; n < 8; ++n) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits[n]) : "f"(values[n]));
  return result;
}

// To e4m3, saturating. The instruction puts its first operand in the high byte.
__device__ Fp8s to_fp8s(const float (&values)[8], float scale) {
  Fp8s result;
#pragma unroll
  for (int n = 0; n < 4; ++n)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
        : "=h"(result.pairs[n])
        : "f"(values[2 * n + 1] * scale), "f"(values[2 * n] * scale));
  return result;
}

__device__ float warp_sum(float value) {
  for (int apart = LANES / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

// The layer norm of x + residual, in fp16 and, times `scale`, in fp8. A warp holds a row in its
// registers. `residual` and `out8` may be null.
template <int WIDTH>
__global__ void add_norm(const Halves* __restrict__ x, const Halves* __restrict__ residual,
                         const Halves* __restrict__ gain, const Halves* __restrict__ shift,
                         Halves* __restrict__ out, Fp8s* __restrict__ out8, float scale) {
  constexpr int PIECES = WIDTH / 8 / LANES;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, lane = thread % LANES;
  const int first = thread / LANES * (WIDTH / 8) + lane;
  float values[PIECES][8] = {}, sum = 0, squares = 0;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) add(values[piece], x[first + piece * LANES]);
  if (residual) {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) add(values[piece], residual[first + piece * LANES]);
  }
  for (auto& piece : values)
    for (float value : piece) sum += value;
  const float mean = warp_sum(sum) / WIDTH;
  for (auto& piece : values)
    for (float& value : piece) value -= mean, squares += value * value;
  const float inverse = rsqrtf(warp_sum(squares) / WIDTH + 1e-5f);
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    float gains[8] = {}, normed[8] = {};
    add(gains, gain[lane + piece * LANES]);
    add(normed, shift[lane + piece * LANES]);
    for (int n = 0; n < 8; ++n) normed[n] += values[piece][n] * inverse * gains[n];
    out[first + piece * LANES] = to_halves(normed);
    if (out8) out8[first + piece * LANES] = to_fp8s(normed, scale);
  }
}

// A thread for each eight values.
__global__ void quantize(const Halves* __restrict__ x, Fp8s* __restrict__ out8, float scale) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  float values[8] = {};
  add(values, x[at]);
  out8[at] = to_fp8s(values, scale);
}

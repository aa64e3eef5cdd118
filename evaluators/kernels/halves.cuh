// Loads and stores eight values at a time. It includes no header: NVRTC's wheel has none.

constexpr int LANES = 32;

struct alignas(16) Halves { unsigned short bits[8]; };
struct alignas(8) Fp8s { unsigned short pairs[4]; };
struct alignas(8) Int8s { signed char values[8]; };

#ifdef __CUDACC_RTC__  // The tests compile the kernels for a CPU too, and bring their own three.
__device__ float widen(unsigned short half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ unsigned short to_half(float value) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

// To e4m3, saturating. The instruction puts its first operand in the high byte.
__device__ unsigned short to_fp8_pair(float low, float high) {
  unsigned short pair = 0;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#else
  __trap();
#endif
  return pair;
}
#endif

__device__ long long thread_number() { return 1ll * blockIdx.x * blockDim.x + threadIdx.x; }

// Over each group of so many lanes.
template <int ABREAST = LANES>
__device__ float warp_sum(float value) {
  for (int apart = ABREAST / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

__device__ void add(float (&sums)[8], Halves values) {
#pragma unroll
  for (int n = 0; n < 8; ++n) sums[n] += widen(values.bits[n]);
}

__device__ Halves to_halves(const float (&values)[8]) {
  Halves result;
#pragma unroll
  for (int n = 0; n < 8; ++n) result.bits[n] = to_half(values[n]);
  return result;
}

__device__ void store(Fp8s& target, const float (&values)[8], float factor) {
  Fp8s result;
#pragma unroll
  for (int n = 0; n < 4; ++n)
    result.pairs[n] = to_fp8_pair(values[2 * n] * factor, values[2 * n + 1] * factor);
  target = result;
}

__device__ void store(Int8s& target, const float (&values)[8], float factor) {
  Int8s result;
#pragma unroll
  for (int n = 0; n < 8; ++n)
    result.values[n] = static_cast<int>(fminf(fmaxf(rintf(values[n] * factor), -128), 127));
  target = result;
}

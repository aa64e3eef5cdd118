#include "halves.cuh"

using Half = unsigned short;
constexpr int PER_THREAD = 8;

template <unsigned SIZE, unsigned STRIDE>
struct Run { static constexpr unsigned size = SIZE, stride = STRIDE; };

__device__ void put(float& target, float value) { target = value; }
__device__ void put(float& target, Half value) { target = widen(value); }
__device__ void put(Half& target, float value) { target = to_half(value); }
__device__ void put(Half& target, Half value) { target = value; }

// Writes x densely. `Runs` are its axes, the innermost first. A warp takes neighbouring values.
template <typename From, typename To, typename... Runs>
__global__ void move(const From* __restrict__ x, To* __restrict__ out, long long count) {
  const unsigned first = blockIdx.x * blockDim.x * PER_THREAD + threadIdx.x;
  From values[PER_THREAD] = {};
#pragma unroll
  for (int n = 0; n < PER_THREAD; ++n) {
    unsigned rest = first + n * blockDim.x, at = 0;
    if (rest >= count) break;
    ((at += rest % Runs::size * Runs::stride, rest /= Runs::size), ...);
    values[n] = x[at];
  }
#pragma unroll
  for (int n = 0; n < PER_THREAD; ++n)
    if (first + n * blockDim.x < count) put(out[first + n * blockDim.x], values[n]);
}

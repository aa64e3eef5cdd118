#include "activations.cuh"
#include "halves.cuh"

struct alignas(16) Sums { int values[8]; };
struct alignas(16) Scales { float values[8]; };

// activated(sums * scales + bias + residual), with a thread for each word of the result. Sizes are
// in words. `bias`, `residual` and `out8` may be null.
template <Activation KIND, typename Eights>
__global__ void rescale(const Sums* __restrict__ sums, const Scales* __restrict__ scales,
                        const Halves* __restrict__ bias, const Halves* __restrict__ residual,
                        Halves* __restrict__ out, Eights* __restrict__ out8,
                        const float* factor8, long long width, long long words) {
  const long long at = thread_number(), column = at % width;
  if (at >= words) return;
  const Sums sum = sums[at];
  const Scales scale = scales[column];
  float values[8] = {};
  if (bias) add(values, bias[column]);
  if (residual) add(values, residual[at]);
#pragma unroll
  for (int n = 0; n < 8; ++n)
    values[n] = activated<KIND>(values[n] + sum.values[n] * scale.values[n]);
  out[at] = to_halves(values);
  if (out8) store(out8[at], values, *factor8);
}

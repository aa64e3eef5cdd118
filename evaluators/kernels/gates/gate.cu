#include "activations.cuh"
#include "halves.cuh"

// activated(gate) * value, with a thread for each word of the result. The two may be halves of one
// matrix, so each has a stride between rows. Sizes are in words. `out8` may be null.
template <Activation KIND, typename Eights>
__global__ void gated(const Halves* __restrict__ gate, const Halves* __restrict__ value,
                      Halves* __restrict__ out, Eights* __restrict__ out8, const float* factor8,
                      long long gate_stride, long long value_stride, long long width,
                      long long words) {
  const long long at = thread_number(), row = at / width, column = at % width;
  if (at >= words) return;
  float gates[8] = {}, values[8] = {};
  add(gates, gate[row * gate_stride + column]);
  add(values, value[row * value_stride + column]);
#pragma unroll
  for (int n = 0; n < 8; ++n) values[n] *= activated<KIND>(gates[n]);
  out[at] = to_halves(values);
  if (out8) store(out8[at], values, *factor8);
}

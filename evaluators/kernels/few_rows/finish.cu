#include "activations.cuh"
#include "halves.cuh"

// The epilogues that cuBLASLt lacks, with a thread for each word of the result. Sizes are in words.
// If `GATED`, a row of sums has the gates and then the values. `residual` may be null.
template <Activation KIND, bool GATED>
__global__ void finish(const Halves* __restrict__ sums, const Halves* __restrict__ residual,
                       Halves* __restrict__ out, long long width, long long words) {
  const long long at = thread_number(), from = GATED ? at + at / width * width : at;
  if (at >= words) return;
  float results[8] = {}, values[8] = {};
  add(results, sums[from]);
  if (GATED) add(values, sums[from + width]);
#pragma unroll
  for (int n = 0; n < 8; ++n) results[n] = activated<KIND>(results[n]) * (GATED ? values[n] : 1);
  if (residual) add(results, residual[at]);
  out[at] = to_halves(results);
}

#include "halves.cuh"

// A thread for each word.
template <typename Eights>
__global__ void quantize(const Halves* __restrict__ x, Eights* __restrict__ out8,
                         const float* factor8, long long words) {
  const long long at = thread_number();
  if (at >= words) return;
  float values[8] = {};
  add(values, x[at]);
  store(out8[at], values, *factor8);
}

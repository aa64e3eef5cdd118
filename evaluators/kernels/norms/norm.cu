#include "halves.cuh"

// The norm of x + residual. A warp holds a row in its registers. RMSNorm does not centre it.
// `residual`, `shift`, `summed` and `out8` may be null.
template <int WIDTH, bool CENTRES, typename Eights>
__global__ void add_norm(const Halves* __restrict__ x, const Halves* __restrict__ residual,
                         const Halves* __restrict__ gain, const Halves* __restrict__ shift,
                         Halves* __restrict__ summed, Halves* __restrict__ out,
                         Eights* __restrict__ out8, const float* factor8, float epsilon,
                         long long rows) {
  constexpr int WORDS = WIDTH / 8, PIECES = (WORDS + LANES - 1) / LANES;
  const long long row = thread_number() / LANES;
  if (row >= rows) return;
  const int lane = threadIdx.x % LANES;
  const long long first = row * WORDS + lane;
  const auto has = [&](int piece) { return WORDS % LANES == 0 || lane + piece * LANES < WORDS; };
  float values[PIECES][8] = {}, sum = 0, squares = 0;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (has(piece)) add(values[piece], x[first + piece * LANES]);
  if (residual) {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      if (has(piece)) add(values[piece], residual[first + piece * LANES]);
  }
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    if (summed && has(piece)) summed[first + piece * LANES] = to_halves(values[piece]);
    for (float value : values[piece]) sum += value;
  }
  const float mean = CENTRES ? warp_sum(sum) / WIDTH : 0;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (has(piece))
      for (float& value : values[piece]) value -= mean, squares += value * value;
  const float inverse = rsqrtf(warp_sum(squares) / WIDTH + epsilon);
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    if (!has(piece)) continue;
    float gains[8] = {}, normed[8] = {};
    add(gains, gain[lane + piece * LANES]);
    if (shift) add(normed, shift[lane + piece * LANES]);
    for (int n = 0; n < 8; ++n) normed[n] += values[piece][n] * inverse * gains[n];
    out[first + piece * LANES] = to_halves(normed);
    if (out8) store(out8[first + piece * LANES], normed, *factor8);
  }
}

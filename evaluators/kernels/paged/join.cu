#include "pages.cuh"

// Adds the splits' results. A warp takes a piece of a query, and four lanes every eighth split.
template <int DEPTH, int SPLITS>
__global__ void join(const Token* tokens, const Floats* parts, const Weight* weights, Halves* out,
                     long long heads, long long queries) {
  constexpr int PIECES = DEPTH / 32, WORDS = DEPTH / 8, EACH = (SPLITS + 7) / 8;
  let_next_start();
  const long long warp = thread_number() / LANES, query = warp / PIECES;
  const long long place = query < queries ? tokens[query / heads].place : -1;
  const int splits = min(SPLITS, splits_with(place));
  await_inputs();
  if (place < 0) return;
  const int lane = threadIdx.x % LANES, word = warp % PIECES * QUAD + lane % QUAD;
  Weight own[EACH];
  Floats values[EACH][2] = {};
  float peak = NO_SCORE, total = 0, sums[8] = {};
#pragma unroll
  for (int n = 0; n < EACH; ++n) {
    const long long part = query * SPLITS + 8 * n + lane / QUAD;
    own[n] = {NO_SCORE, 0};
    if (8 * n + lane / QUAD >= splits) continue;
    own[n] = weights[part];
    for (int half = 0; half < 2; ++half) values[n][half] = parts[2 * (part * WORDS + word) + half];
  }
  for (const Weight& each : own) peak = fmaxf(peak, each.peak);
#pragma unroll
  for (int n = 0; n < EACH; ++n) {
    const float factor = exp2f(own[n].peak - peak);
    total += own[n].total * factor;
    for (int k = 0; k < 8; ++k) sums[k] += values[n][k / 4].values[k % 4] * factor;
  }
  float highest = peak;
  for (int apart = QUAD; apart < LANES; apart *= 2)
    highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, apart));
  const float share = exp2f(peak - highest);
  total *= share;
  for (float& sum : sums) sum *= share;
#pragma unroll
  for (int apart = QUAD; apart < LANES; apart *= 2) {
    total += __shfl_xor_sync(~0u, total, apart);
    for (float& sum : sums) sum += __shfl_xor_sync(~0u, sum, apart);
  }
  const float inverse = 1 / total;
  for (float& sum : sums) sum *= inverse;
  if (lane < QUAD) out[query * WORDS + word] = to_halves(sums);
}

#include "early.cuh"
#include "halves.cuh"

// The norm of x + residual. ABREAST lanes hold a row in their registers. RMSNorm does not centre
// it. `residual`, `shift`, `summed` and `out8` may be null. If it PRELOADS, it reads its weights
// while the kernel before it ends.
template <int WIDTH, int ABREAST, bool CENTRES, bool PRELOADS, typename Eights>
__global__ void add_norm(const Halves* x, const Halves* residual, const Halves* __restrict__ gain,
                         const Halves* __restrict__ shift, Halves* summed, Halves* out,
                         Eights* out8, const float* __restrict__ factor8, float epsilon,
                         long long rows) {
  constexpr int WORDS = WIDTH / 8, PIECES = (WORDS + ABREAST - 1) / ABREAST;
  let_next_start();
  const long long row = thread_number() / ABREAST;
  const int lane = threadIdx.x % ABREAST;
  const long long first = row * WORDS + lane;
  const auto has = [&](int piece) {
    return row < rows && (WORDS % ABREAST == 0 || lane + piece * ABREAST < WORDS);
  };
  Halves gains[PIECES], shifts[PIECES];
  const auto load_weights = [&](int piece) {
    gains[piece] = gain[lane + piece * ABREAST];
    shifts[piece] = shift ? shift[lane + piece * ABREAST] : Halves{};
  };
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (PRELOADS && has(piece)) load_weights(piece);
  float values[PIECES][8] = {}, sum = 0, squares = 0;
  await_inputs();
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (has(piece)) add(values[piece], x[first + piece * ABREAST]);
  if (residual) {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      if (has(piece)) add(values[piece], residual[first + piece * ABREAST]);
  }
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    if (summed && has(piece)) summed[first + piece * ABREAST] = to_halves(values[piece]);
    for (float value : values[piece]) sum += value;
  }
  const float mean = CENTRES ? warp_sum<ABREAST>(sum) / WIDTH : 0;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (has(piece))
      for (float& value : values[piece]) value -= mean, squares += value * value;
  const float inverse = rsqrtf(warp_sum<ABREAST>(squares) / WIDTH + epsilon);
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    if (!has(piece)) continue;
    if (!PRELOADS) load_weights(piece);
    float normed[8] = {};
    add(normed, shifts[piece]);
    for (int n = 0; n < 8; ++n)
      normed[n] += values[piece][n] * inverse * widen(gains[piece].bits[n]);
    out[first + piece * ABREAST] = to_halves(normed);
    if (out8) store(out8[first + piece * ABREAST], normed, *factor8);
  }
}

// What the kernels of a paged decoder share: a step's tokens, and the layout of a page.

#include "early.cuh"
#include "halves.cuh"
#include "tiles.cuh"

constexpr int PAGE_TOKENS = 16;
constexpr int QUAD = 4;  // So many lanes hold a head. Each has one word of every piece of it.
constexpr int PIECE_WORDS = PAGE_TOKENS * QUAD;
constexpr float NO_SCORE = -1e30f;  // Finite, so that a row which has seen nothing has no NaN.

struct alignas(16) Floats { float values[4]; };
struct alignas(8) Weight { float peak, total; };  // A softmax's largest score, and its sum.

// A token of the step. `TOKENS` in paged/call.py has the meanings.
struct alignas(16) Token { long long id, position, place, table; };

// A page holds each layer's heads in turn, and a head is [keys and values][pieces][tokens][QUAD].
// A warp thus reads a piece of eight tokens from 512 bytes in a row. It holds them as pairs: halves
// would be repacked as soon as they were loaded, which waits for the load.
template <int DEPTH>
__device__ Pairs* head_in(long long page, long long head) {
  return reinterpret_cast<Pairs*>(page) + head * 2 * (DEPTH / 32) * PIECE_WORDS;
}

__device__ Pairs to_pairs(const float (&values)[8]) {
  return __builtin_bit_cast(Pairs, to_halves(values));
}

// How many splits have a result for the token at this place. Its tile may reach into the next page.
__device__ int splits_with(long long place) { return place / PAGE_TOKENS + 2; }

__device__ float quad_sum(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

// A lane's words of a query or a key, after its RMSNorm and its rotation. The whole warp calls it.
// `angles` has, for each position, half a head of cosines and then of sines.
template <int DEPTH, bool NORMS, bool ROTATES>
__device__ void prepare(Pairs (&out)[DEPTH / 32], const Halves* head, const Halves* gain,
                        float epsilon, const Halves* angles, long long position) {
  constexpr int PIECES = DEPTH / 32, HALF = DEPTH / 16;
  float values[PIECES][8] = {}, squares = 0;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    const int word = QUAD * piece + threadIdx.x % QUAD, partner = (word + HALF) % (2 * HALF);
    float others[8] = {}, gains[2][8] = {}, turn[2][8] = {};
    add(values[piece], head[word]);
    if (NORMS) add(gains[0], gain[word]), add(gains[1], gain[partner]);
    if (ROTATES) {
      add(others, head[partner]);
      add(turn[0], angles[position * 2 * HALF + word % HALF]);
      add(turn[1], angles[position * 2 * HALF + word % HALF + HALF]);
    }
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      float& value = values[piece][n];
      if (NORMS) squares += value * value, value *= gains[0][n], others[n] *= gains[1][n];
      if (ROTATES) value = value * turn[0][n] + (word < HALF ? -1 : 1) * others[n] * turn[1][n];
    }
  }
  const float inverse = NORMS ? rsqrtf(quad_sum(squares) / DEPTH + epsilon) : 1;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    for (float& value : values[piece]) value *= inverse;
    out[piece] = to_pairs(values[piece]);
  }
}

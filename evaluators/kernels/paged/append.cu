#include "pages.cuh"

// Writes each token's keys and values into its page, with four lanes for each head.
// A row of `qkv` is [HEADS × GROUP queries, HEADS keys, HEADS values][DEPTH].
template <int DEPTH, int HEADS, int GROUP, bool NORMS, bool ROTATES>
__global__ void append(const Token* tokens, const long long* tables, const Halves* qkv,
                       const Halves* gains, const Halves* angles, float epsilon, long long layer,
                       long long count) {
  constexpr int PIECES = DEPTH / 32, WORDS = DEPTH / 8;
  let_next_start();
  const long long number = thread_number() / QUAD / HEADS;
  const int head = thread_number() / QUAD % HEADS, quarter = threadIdx.x % QUAD;
  const long long row = number < count ? number : 0;
  const Token token = tokens[row];
  const bool is_real = number < count && token.place >= 0;
  const long long page = is_real ? tables[token.table + token.place / PAGE_TOKENS] : 0;
  const Halves* key = qkv + (row * (GROUP + 2) * HEADS + GROUP * HEADS + head) * WORDS;
  await_inputs();
  Pairs keys[PIECES], values[PIECES];
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    values[piece] = reinterpret_cast<const Pairs*>(key)[HEADS * WORDS + QUAD * piece + quarter];
  prepare<DEPTH, NORMS, ROTATES>(keys, key, gains + WORDS, epsilon, angles, token.position);
  if (!is_real) return;
  Pairs* slot = head_in<DEPTH>(page, layer * HEADS + head) + token.place % PAGE_TOKENS * QUAD;
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    slot[piece * PIECE_WORDS + quarter] = keys[piece];
    slot[(PIECES + piece) * PIECE_WORDS + quarter] = values[piece];
  }
}

#include "pages.cuh"

// Each token's row of `rows`, plus its position's row of `places`, with a thread for each word.
// An id below zero stands for a token that the step before chose. `places` may be null.
__global__ void token_rows(const Token* tokens, const int* chosen, const Halves* rows,
                           const Halves* places, Halves* out, long long width, long long words) {
  let_next_start();
  await_inputs();
  const long long at = thread_number(), column = at % width;
  if (at >= words) return;
  const Token token = tokens[at / width];
  float values[8] = {};
  add(values, rows[(token.id < 0 ? chosen[-1 - token.id] : token.id) * width + column]);
  if (places) add(values, places[token.position * width + column]);
  out[at] = to_halves(values);
}

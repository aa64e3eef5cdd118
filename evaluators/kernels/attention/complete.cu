// Does what cuDNN's attention leaves, in one launch. A warp takes one query of one row.

#include "early.cuh"
#include "halves.cuh"

// A tensor's words, by the row, the head and the token.
struct Heads {
  Halves* words;
  long long row, head, token;
  __device__ Halves* at(long long i, long long j, long long k) const {
    return words + i * row + j * head + k * token;
  }
};

// One head of one query, with its bias, a key at a time. A lane holds a word of the head.
__device__ void attend(const Halves* query, const Halves* key, long long key_step,
                       const Halves* value, long long value_step, const unsigned short* bias,
                       Halves* out, float scale, int keys, int key_words, int value_words) {
  const int lane = threadIdx.x % LANES;
  float own[8] = {}, mixed[8] = {}, largest = -3e38f, total = 0;
  if (lane < key_words) add(own, query[lane]);
  for (int at = 0; at < keys; ++at) {
    float other[8] = {}, offered[8] = {}, product = 0;
    if (lane < key_words) add(other, key[at * key_step + lane]);
    if (lane < value_words) add(offered, value[at * value_step + lane]);
    for (int n = 0; n < 8; ++n) product += own[n] * other[n];
    const float score = scale * warp_sum(product) + widen(bias[at]);
    const float next = fmaxf(largest, score);
    const float fading = expf(largest - next), weight = expf(score - next);
    for (int n = 0; n < 8; ++n) mixed[n] = mixed[n] * fading + offered[n] * weight;
    total = total * fading + weight, largest = next;
  }
  for (float& each : mixed) each /= total;
  if (lane < value_words) out[lane] = to_halves(mixed);
}

// It computes again each query that is not plain, zeroes each that has no keys, and writes `out`
// in 8 bits too. `is_plain`, `has_keys` and `out8` may be null. Tensors of halves have their
// strides in words.
template <typename Eights>
__global__ void complete(
    const bool* is_plain, const unsigned short* bias, const bool* has_keys, Halves* q, Halves* k,
    Halves* v, Halves* out, Eights* out8, const float* factor8, float scale, long long bias0,
    long long bias2, long long has0, long long has1, long long has2, long long q0, long long q1,
    long long q2, long long k0, long long k1, long long k2, long long v0, long long v1,
    long long v2, long long out0, long long out1, long long out2, long long batch, long long heads,
    long long queries, long long keys, long long group, long long key_words,
    long long value_words) {
  let_next_start();
  const unsigned at = thread_number() / LANES, row = at / int(queries), query = at % int(queries);
  const Heads all_q{q, q0, q1, q2}, all_k{k, k0, k1, k2}, all_v{v, v0, v1, v2};
  const Heads result{out, out0, out1, out2};
  await_inputs();
  if (row >= batch) return;
  if (is_plain && !is_plain[at]) {
    for (int head = 0; head < heads; ++head)
      attend(all_q.at(row, head, query), all_k.at(row, head / group, 0), k2,
             all_v.at(row, head / group, 0), v2, bias + row * bias0 + query * bias2,
             result.at(row, head, query), scale, keys, key_words, value_words);
    __syncwarp();
  }
  if (!out8 && (!has_keys || (!has1 && has_keys[row * has0 + query * has2]))) return;
#pragma unroll 4
  for (int word = threadIdx.x % LANES; word < heads * value_words; word += LANES) {
    const int head = word / int(value_words);
    Halves* place = result.at(row, head, query) + word % int(value_words);
    const bool is_empty = has_keys && !has_keys[row * has0 + head * has1 + query * has2];
    float values[8] = {};
    if (is_empty) *place = {};
    if (out8 && !is_empty) add(values, *place);
    if (out8) store(out8[place - out], values, *factor8);
  }
}

// Does what cuDNN's attention leaves, in one launch. A thread takes a few words of the result,
// all of one token, so that it has several loads under way.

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

// One word of one head's result, with the bias, a key at a time.
__device__ Halves attend(const Halves* query, const Halves* key, long long key_step,
                         const Halves* value, long long value_step, const unsigned short* bias,
                         float scale, int keys, int key_words) {
  float mixed[8] = {}, largest = -3e38f, total = 0;
#pragma unroll 1
  for (int at = 0; at < keys; ++at) {
    float product = 0;
#pragma unroll 1
    for (int word = 0; word < key_words; ++word) {
      const Halves own = query[word], other = key[at * key_step + word];
      for (int n = 0; n < 8; ++n) product += widen(own.bits[n]) * widen(other.bits[n]);
    }
    const float score = scale * product + widen(bias[at]), next = fmaxf(largest, score);
    const float fading = expf(largest - next), weight = expf(score - next);
    const Halves offered = value[at * value_step];
    for (int n = 0; n < 8; ++n) mixed[n] = mixed[n] * fading + widen(offered.bits[n]) * weight;
    total = total * fading + weight, largest = next;
  }
  for (float& each : mixed) each /= total;
  return to_halves(mixed);
}

// It computes again each query that is not plain, zeroes each that has no keys, and writes `out`
// in 8 bits too. `is_plain`, `has_keys` and `out8` may be null. Tensors of halves have their
// strides in words.
template <int HEADS, int VALUE_WORDS, int EACH, typename Eights>
__global__ void complete(
    const bool* is_plain, const unsigned short* bias, const bool* has_keys, Halves* q, Halves* k,
    Halves* v, Halves* out, Eights* out8, const float* factor8, float scale, long long bias0,
    long long bias2, long long has0, long long has1, long long has2, long long q0, long long q1,
    long long q2, long long k0, long long k1, long long k2, long long v0, long long v1,
    long long v2, long long out0, long long out1, long long out2, long long batch,
    long long queries, long long keys, long long group, long long key_words) {
  constexpr int ABREAST = HEADS * VALUE_WORDS / EACH;  // The threads of one token.
  let_next_start();
  const unsigned at = thread_number(), token = at / ABREAST, first = at % ABREAST;
  const unsigned row = token / int(queries), query = token % int(queries);
  const Heads all_q{q, q0, q1, q2}, all_k{k, k0, k1, k2}, all_v{v, v0, v1, v2};
  const auto head = [&](int n) { return (first + n * ABREAST) / VALUE_WORDS; };
  const auto word = [&](int n) { return (first + n * ABREAST) % VALUE_WORDS; };
  const auto place = [&](int n) { return row * out0 + head(n) * out1 + query * out2 + word(n); };
  await_inputs();
  if (row >= batch) return;
  const bool is_wrong = is_plain && !is_plain[token];
  if (has_keys || is_wrong) {
#pragma unroll 1
    for (int n = 0; n < EACH; ++n) {
      const int shared = head(n) / int(group);
      if (has_keys && !has_keys[row * has0 + head(n) * has1 + query * has2])
        out[place(n)] = {};
      else if (is_wrong)
        out[place(n)] = attend(all_q.at(row, head(n), query), all_k.at(row, shared, 0), k2,
                               all_v.at(row, shared, 0) + word(n), v2,
                               bias + row * bias0 + query * bias2, scale, keys, key_words);
    }
  }
  if (!out8) return;
  Halves results[EACH];
#pragma unroll
  for (int n = 0; n < EACH; ++n) results[n] = out[place(n)];
  const float factor = *factor8;
#pragma unroll
  for (int n = 0; n < EACH; ++n) {
    float values[8] = {};
    add(values, results[n]);
    store(out8[place(n)], values, factor);
  }
}

// Most masks only hide the keys past each row's length, and perhaps those outside a band. cuDNN is
// told just that, which is quicker than a bias. These two make it right for any other mask.
// In both, a warp takes one query of one row. The bias has a stride for each of those two.

#include "halves.cuh"

constexpr float HIDDEN = -1e4f;  // As in masks.py.

// Writes each row's length, and whether that and the band are all that a query's mask says.
__global__ void find_lengths(const unsigned short* __restrict__ bias, int* __restrict__ lengths,
                             bool* __restrict__ is_plain, long long bias0, long long bias2,
                             long long batch, long long queries, long long keys, long long before,
                             long long after) {
  const long long at = thread_number() / LANES, row = at / queries, query = at % queries;
  if (row >= batch) return;
  const int lane = threadIdx.x % LANES;
  bias += row * bias0;
  float count = 0, seen = 0, wrong = 0;
  for (long long key = lane; key < keys; key += LANES)  // Any band lets a token see itself.
    count += widen(bias[(key < queries ? key : 0) * bias2 + key]) == 0;
  const int length = fmaxf(warp_sum(count), 1);
  for (long long key = lane; key < keys; key += LANES) {
    const float term = widen(bias[query * bias2 + key]);
    const bool is_seen = key < length && query - before <= key && key <= query + after;
    seen += is_seen;
    wrong += !(is_seen ? term == 0 : term <= HIDDEN);
  }
  seen = warp_sum(seen), wrong = warp_sum(wrong);
  if (lane == 0) is_plain[at] = seen > 0 && wrong == 0;
  if (lane == 0 && query == 0) lengths[row] = length;
}

// Computes the other queries again, with the bias, one key at a time. A lane holds a word of a
// head. The four tensors have a stride for the rows, the heads and the tokens, in words.
__global__ void attend_again(
    const bool* __restrict__ is_plain, const unsigned short* __restrict__ bias,
    const Halves* __restrict__ q, const Halves* __restrict__ k, const Halves* __restrict__ v,
    Halves* __restrict__ out, float scale, long long bias0, long long bias2, long long q0,
    long long q1, long long q2, long long k0, long long k1, long long k2, long long v0,
    long long v1, long long v2, long long out0, long long out1, long long out2, long long batch,
    long long heads, long long queries, long long keys, long long group, long long key_words,
    long long value_words) {
  const long long at = thread_number() / LANES, row = at / queries, query = at % queries;
  if (row >= batch || is_plain[at]) return;
  const int lane = threadIdx.x % LANES;
  for (long long head = 0; head < heads; ++head) {
    float own[8] = {}, mixed[8] = {}, largest = -3e38f, total = 0;
    if (lane < key_words) add(own, q[row * q0 + head * q1 + query * q2 + lane]);
    for (long long key = 0; key < keys; ++key) {
      float other[8] = {}, value[8] = {}, product = 0;
      if (lane < key_words) add(other, k[row * k0 + head / group * k1 + key * k2 + lane]);
      if (lane < value_words) add(value, v[row * v0 + head / group * v1 + key * v2 + lane]);
      for (int n = 0; n < 8; ++n) product += own[n] * other[n];
      const float term = widen(bias[row * bias0 + query * bias2 + key]);
      const float score = scale * warp_sum(product) + term;
      const float next = fmaxf(largest, score);
      const float fading = expf(largest - next), weight = expf(score - next);
      for (int n = 0; n < 8; ++n) mixed[n] = mixed[n] * fading + value[n] * weight;
      total = total * fading + weight, largest = next;
    }
    for (float& each : mixed) each /= total;
    if (lane < value_words) out[row * out0 + head * out1 + query * out2 + lane] = to_halves(mixed);
  }
}

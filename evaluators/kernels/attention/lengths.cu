// Most masks only hide the keys past each row's length, and perhaps those outside a band. cuDNN is
// told just that, which is quicker than a bias. complete.cu makes it right for any other mask.

#include "halves.cuh"

constexpr float HIDDEN = -1e4f;  // As in masks.py.

// Writes each row's length, and whether that and the band are all that a query's mask says.
// A warp takes one query of one row. The bias has a stride for each of those two.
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

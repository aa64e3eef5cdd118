#include "halves.cuh"

// Zeroes the result of each query that sees no key. A thread takes one head of one query. Both
// tensors have a stride for the batch, the heads and the queries. Those of `out` are in words.
__global__ void zero_empty_rows(const bool* __restrict__ has_keys, Halves* __restrict__ out,
                                long long keys0, long long keys1, long long keys2, long long out0,
                                long long out1, long long out2, long long batch, long long heads,
                                long long queries, long long words) {
  const long long at = thread_number();
  const long long i = at / queries / heads, j = at / queries % heads, k = at % queries;
  if (i >= batch || has_keys[i * keys0 + j * keys1 + k * keys2]) return;
  for (int word = 0; word < words; ++word) out[i * out0 + j * out1 + k * out2 + word] = {};
}

#include "few_rows/weights.cuh"
#include "halves.cuh"

// The weights in 16 bits, with a thread for each piece. So many pieces share a scale.
template <int BITS>
__global__ void unpack(const unsigned* __restrict__ stored,
                       const unsigned short* __restrict__ scales, Pairs* __restrict__ out,
                       long long sharing, long long pieces) {
  constexpr int PIECES = 16 / BITS;
  const long long at = thread_number();
  if (at >= pieces) return;
  Pairs own = {};
#pragma unroll
  for (int n = 0; n < 4 / PIECES; ++n) own.pairs[n] = stored[at * 4 / PIECES + n];
  out[at] = restored<BITS>(own, 0, scales[unsigned(at) / unsigned(sharing)]);
}

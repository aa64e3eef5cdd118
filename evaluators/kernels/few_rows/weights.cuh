// Reads weights as weights.py stores them: in words of 16 bytes, with a row for each output.

#include "tiles.cuh"

constexpr unsigned BOTH = 0x10001;  // Times a half, it makes a pair.
// A half with these bits is 1,024, and its low ten bits count ones from there.
constexpr unsigned BASE = 0x6400, NEGATIVE = 0x8000, ONE = 0x3C00;

// A word holds 16 / BITS pieces of eight weights. This gives one of them in 16 bits.
template <int BITS>
__device__ Pairs restored(const Pairs& word, int piece, unsigned short scale) {
  if constexpr (BITS == 16) return word;
  constexpr unsigned ZERO = BASE + (1 << (BITS - 1));
  Pairs result;
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    unsigned counts;
    if constexpr (BITS == 8)
      counts = __byte_perm(word.pairs[2 * piece + n / 2], BASE, n % 2 ? 0x5352 : 0x5150);
    else
      counts = (word.pairs[piece] >> 4 * n & 15 * BOTH) | BASE * BOTH;
    result.pairs[n] = times(times_plus(counts, ONE * BOTH, (NEGATIVE | ZERO) * BOTH), scale * BOTH);
  }
  return result;
}

// A weight is read once, so it is kept out of the first cache, which holds the activations.
// With `.nc`, the assembler would move the load past `await_inputs`.
__device__ Pairs streamed(const Pairs* word) {
#ifdef __CUDACC_RTC__
  Pairs result;
  auto& [a, b, c, d] = result.pairs;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
               : "l"(word));
  return result;
#else
  return *word;
#endif
}

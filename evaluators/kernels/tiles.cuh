// Pairs of halves, and products of tiles on tensor cores, which need compute capability 8.0.

// A pair's first half is its low one.
struct alignas(16) Pairs { unsigned pairs[4]; };

#ifdef __CUDACC_RTC__  // The tests bring their own.
__device__ unsigned times(unsigned a, unsigned b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ unsigned times_plus(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// sums[16, 8] += a[16, 16] · b[8, 16]ᵀ, in a warp. With row = lane / 4 and column = lane % 4 * 2,
// a lane has the pairs at a[row][column], a[row + 8][column], and both again at column + 8; at
// b[row][column] and b[row][column + 8]; and at sums[row][column] and sums[row + 8][column].
__device__ void add_product(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  __trap();
#endif
}

// An 8 × 8 tile, of which a lane has the pair at [row][column].
__device__ unsigned transposed(unsigned pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}
#endif

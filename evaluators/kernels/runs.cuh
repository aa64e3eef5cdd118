// Shares out images whose channels are last: a warp takes a run of pixels, for a few words of
// channels. Include halves.cuh first.

constexpr int WORDS = 4, ABREAST = LANES / WORDS, RUN = 128;  // As in runs.py.

struct alignas(16) Floats { float values[8]; };

struct Share {
  int word, lane, run, image;
  bool is_real;
  long long first;  // The place of this lane's first pixel.
  int of_run;       // Its word's place in [batch, runs, words].
  int count;        // Its pixels, which lie ABREAST apart.

  __device__ Share(int batch, int pixels, int words) {
    const unsigned warp = thread_number() / LANES, slices = (words + WORDS - 1) / WORDS;
    const unsigned runs = (pixels + RUN - 1) / RUN;
    word = warp % slices * WORDS + threadIdx.x % WORDS, lane = threadIdx.x % LANES / WORDS;
    run = warp / slices % runs, image = warp / slices / runs;
    is_real = word < words && image < batch;
    first = (1ll * image * pixels + run * RUN + lane) * words + word;
    of_run = (image * runs + run) * words + word;
    count = is_real ? (min(RUN, pixels - run * RUN) - lane + ABREAST - 1) / ABREAST : 0;
  }
};

__device__ void sum_abreast(float (&sums)[8]) {
#pragma unroll
  for (float& sum : sums)
    for (int apart = WORDS; apart < LANES; apart *= 2) sum += __shfl_xor_sync(~0u, sum, apart);
}

__device__ void load_run(Halves (&held)[RUN / ABREAST], const Halves* x, Share share, int words) {
#pragma unroll
  for (int n = 0; n < RUN / ABREAST; ++n)
    held[n] = n < share.count ? x[share.first + n * ABREAST * words] : Halves{};
}

// Three launches, over images with the channels last. Sizes of channels are in words.

#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"
#include "runs.cuh"

// Writes each run's sums, as [batch, runs, words].
__global__ void squeeze(const Halves* x, Floats* sums, long long batch, long long pixels,
                        long long words) {
  let_next_start();
  const Share share(batch, pixels, words);
  await_inputs();
  Halves held[RUN / ABREAST];
  load_run(held, x, share, words);
  Floats sum = {};
#pragma unroll
  for (Halves pixel : held) add(sum.values, pixel);
  sum_abreast(sum.values);
  if (share.is_real && !share.lane) sums[share.of_run] = sum;
}

// The first layer, of the means. A warp makes one hidden value of one image.
template <Activation KIND>
__global__ void narrow(const Floats* sums, const Halves* __restrict__ weight,
                       const float* __restrict__ bias, float* hidden, long long batch,
                       long long pixels, long long words, long long width) {
  let_next_start();
  const unsigned warp = thread_number() / LANES, image = warp / int(width), row = warp % int(width);
  if (image >= batch) return;
  const int count = (pixels + RUN - 1) / RUN * words;
  await_inputs();
  float total = 0;
#pragma unroll 4
  for (int at = threadIdx.x % LANES; at < count; at += LANES) {
    const Floats sum = sums[1ll * image * count + at];
    const Halves factors = weight[row * words + at % int(words)];
#pragma unroll
    for (int n = 0; n < 8; ++n) total += sum.values[n] * widen(factors.bits[n]);
  }
  total = warp_sum(total);
  if (threadIdx.x % LANES == 0) hidden[warp] = activated<KIND>(total / pixels + bias[row]);
}

// The second layer, whose weight has a row for each hidden value, and the image times its gates.
template <Activation KIND>
__global__ void excite(const Halves* x, const float* hidden, const Halves* __restrict__ weight,
                       const Halves* __restrict__ bias, Halves* out, long long batch,
                       long long pixels, long long words, long long width) {
  let_next_start();
  const Share share(batch, pixels, words);
  await_inputs();
  Halves held[RUN / ABREAST];
  load_run(held, x, share, words);
  float gates[8] = {};
  if (share.is_real && !share.lane) add(gates, bias[share.word]);
#pragma unroll 6
  for (int row = share.lane; share.is_real && row < width; row += ABREAST) {
    const Halves factors = weight[row * words + share.word];
    const float value = hidden[share.image * width + row];
#pragma unroll
    for (int n = 0; n < 8; ++n) gates[n] += value * widen(factors.bits[n]);
  }
  sum_abreast(gates);
#pragma unroll
  for (float& gate : gates) gate = activated<KIND>(gate);
#pragma unroll
  for (int pixel = 0; pixel < RUN / ABREAST; ++pixel) {
    if (pixel >= share.count) break;
    float values[8];
#pragma unroll
    for (int n = 0; n < 8; ++n) values[n] = widen(held[pixel].bits[n]) * gates[n];
    out[share.first + pixel * ABREAST * int(words)] = to_halves(values);
  }
}

// Three launches, over images with the channels last.

#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"
#include "runs.cuh"

// Each run's means, and its summed squares about them, as [batch, runs, channels].
__global__ void describe_runs(const Halves* x, Floats* means, Floats* squares, long long batch,
                              long long pixels, long long words) {
  let_next_start();
  const Share share(batch, pixels, words);
  await_inputs();
  Halves held[RUN / ABREAST];
  load_run(held, x, share, words);
  Floats mean = {}, square = {};
#pragma unroll
  for (Halves pixel : held) add(mean.values, pixel);
  sum_abreast(mean.values);
  const float inverse = 1.f / min(RUN, int(pixels) - share.run * RUN);
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    mean.values[n] *= inverse;
#pragma unroll
    for (int pixel = 0; pixel < RUN / ABREAST; ++pixel) {
      const float apart = pixel < share.count ? widen(held[pixel].bits[n]) - mean.values[n] : 0;
      square.values[n] += apart * apart;
    }
  }
  sum_abreast(square.values);
  if (share.is_real && !share.lane) means[share.of_run] = mean, squares[share.of_run] = square;
}

// What each channel of x is multiplied by, and then given, as [batch, channels]. A block takes one
// group of one image. `addend` is added to x before the norm, and may be null.
__global__ void describe_groups(const float* means, const float* squares,
                                const unsigned short* addend, const float* __restrict__ gain,
                                const float* __restrict__ shift, float* factors, float* terms,
                                float epsilon, long long pixels, long long channels,
                                long long members) {
  let_next_start();
  const int first = blockIdx.x * int(members), image = first / int(channels);
  const int start = first % int(channels), runs = (pixels + RUN - 1) / RUN;
  const long long corner = 1ll * image * runs * channels + start;
  const auto added = [&](int member) { return addend ? widen(addend[first + member]) : 0.f; };
  await_inputs();
  const float pivot = means[corner] + added(0);  // Sums about it lose no digits.
  float sum = 0, square = 0;
#pragma unroll 4
  for (int at = threadIdx.x; at < runs * int(members); at += blockDim.x) {
    const int run = at / int(members), member = at % int(members);
    const float count = min(RUN, int(pixels) - run * RUN);
    const float apart = means[corner + run * channels + member] + added(member) - pivot;
    sum += count * apart;
    square += squares[corner + run * channels + member] + count * apart * apart;
  }
  __shared__ float parts[2][LANES];
  const int lane = threadIdx.x % LANES;
  sum = warp_sum(sum), square = warp_sum(square);
  if (!lane) parts[0][threadIdx.x / LANES] = sum, parts[1][threadIdx.x / LANES] = square;
  __syncthreads();
  const bool is_warp = lane < blockDim.x / LANES;
  const float mean = warp_sum(is_warp ? parts[0][lane] : 0) / (pixels * members);
  const float variance = warp_sum(is_warp ? parts[1][lane] : 0) / (pixels * members) - mean * mean;
  for (int member = threadIdx.x; member < members; member += blockDim.x) {
    const float factor = gain[start + member] * rsqrtf(fmaxf(variance, 0) + epsilon);
    factors[first + member] = factor;
    terms[first + member] = shift[start + member] + (added(member) - pivot - mean) * factor;
  }
}

template <Activation KIND>
__global__ void normalize(const Halves* x, const Floats* factors, const Floats* terms, Halves* out,
                          long long batch, long long pixels, long long words) {
  let_next_start();
  const unsigned at = thread_number(), image = at / int(pixels * words);
  await_inputs();
  if (image >= batch) return;
  const Halves pixel = x[at];
  const int own = image * int(words) + at % int(words);
  const Floats factor = factors[own];
  Floats result = terms[own];
#pragma unroll
  for (int n = 0; n < 8; ++n)
    result.values[n] = activated<KIND>(result.values[n] + factor.values[n] * widen(pixel.bits[n]));
  out[at] = to_halves(result.values);
}

#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"
#include "tiles.cuh"

// The taps, the stride and the dilation along one axis, and the outputs that a thread makes there.
template <int TAPS, int STRIDE, int DILATION, int OUTPUTS>
struct Axis {
  static constexpr int taps = TAPS, stride = STRIDE, dilation = DILATION, outputs = OUTPUTS;
  static constexpr int inputs = (OUTPUTS - 1) * STRIDE + (TAPS - 1) * DILATION + 1;
};

template <int PAIRS>
struct alignas(4 * PAIRS) Channels { unsigned pairs[PAIRS]; };

// The two activations that cuBLASLt leaves are not even widened.
template <Activation KIND>
__device__ unsigned activated_pair(unsigned pair) {
#ifdef __CUDACC_RTC__
  constexpr unsigned HALVES = 0x38003800, SIXTHS = 0x31553155;
  unsigned gate;
  if (KIND == silu) {
    pair = times(pair, HALVES);
    asm("tanh.approx.f16x2 %0, %1;" : "=r"(gate) : "r"(pair));
    return times_plus(pair, gate, pair);
  }
  if (KIND == hard_swish) {
    asm("fma.rn.sat.f16x2 %0, %1, %2, %3;" : "=r"(gate) : "r"(pair), "r"(SIXTHS), "r"(HALVES));
    return times(pair, gate);
  }
#endif
  if (KIND == none) return pair;
  return to_half(activated<KIND>(widen(pair))) | to_half(activated<KIND>(widen(pair >> 16))) << 16;
}

// AFTER(convolution of BEFORE(x) + bias + residual), with the channels last in every tensor.
// A thread makes a tile of pixels for a group of so many PAIRS of channels, and reads each input of
// it once. BEFORE keeps zero, so padding need not be told apart. Sums are in fp16, which halves the
// instructions: they, and not memory, are the limit.
template <typename Down, typename Across, int PAIRS, Activation BEFORE, Activation AFTER>
__global__ void __launch_bounds__(128) depthwise(
    const Channels<PAIRS>* x, const Channels<PAIRS>* __restrict__ weight,
    const Channels<PAIRS>* __restrict__ bias, const Channels<PAIRS>* residual,
    Channels<PAIRS>* out, long long batch, long long groups, long long height, long long width,
    long long out_height, long long out_width, long long pad_top, long long pad_left) {
  let_next_start();
  const int step = groups, rows = height, columns = width;
  const unsigned across = (int(out_width) + Across::outputs - 1) / Across::outputs;
  const unsigned down = (int(out_height) + Down::outputs - 1) / Down::outputs;
  const unsigned at = thread_number(), tile = at / step;
  const int group = at % step, image = tile / across / down;
  const int top = tile / across % down * Down::outputs, left = tile % across * Across::outputs;
  if (image >= batch) return;
  const int first_row = top * Down::stride - int(pad_top);
  const int first_column = left * Across::stride - int(pad_left);
  x += 1ll * image * rows * columns * step + group, weight += group;

  Channels<PAIRS> sums[Down::outputs][Across::outputs];
  const Channels<PAIRS> start = bias ? bias[group] : Channels<PAIRS>{};
#pragma unroll
  for (int n = 0; n < Down::outputs * Across::outputs; ++n)
    sums[n / Across::outputs][n % Across::outputs] = start;
  await_inputs();

#pragma unroll
  for (int i = 0; i < Down::inputs; ++i) {
    const bool has_row = unsigned(first_row + i) < unsigned(rows);
    const Channels<PAIRS>* line = x + ((first_row + i) * columns + first_column) * step;
    Channels<PAIRS> values[Across::inputs] = {};
#pragma unroll
    for (int j = 0; j < Across::inputs; ++j)
      if (has_row && unsigned(first_column + j) < unsigned(columns)) values[j] = line[j * step];
#pragma unroll
    for (int n = 0; n < Across::inputs * PAIRS; ++n) {
      unsigned& pair = values[n / PAIRS].pairs[n % PAIRS];
      pair = activated_pair<BEFORE>(pair);
    }
#pragma unroll
    for (int row = 0; row < Down::outputs; ++row) {
      const int reach = i - row * Down::stride, tap_row = reach / Down::dilation;
      if (reach < 0 || reach % Down::dilation || tap_row >= Down::taps) continue;
#pragma unroll
      for (int tap = 0; tap < Across::taps; ++tap) {
        const Channels<PAIRS> factors = weight[(tap_row * Across::taps + tap) * step];
#pragma unroll
        for (int n = 0; n < Across::outputs * PAIRS; ++n) {
          const int column = n / PAIRS * Across::stride + tap * Across::dilation;
          unsigned& sum = sums[row][n / PAIRS].pairs[n % PAIRS];
          sum = times_plus(factors.pairs[n % PAIRS], values[column].pairs[n % PAIRS], sum);
        }
      }
    }
  }

  const long long corner = ((image * out_height + top) * out_width + left) * step + group;
#pragma unroll
  for (int row = 0; row < Down::outputs; ++row)
#pragma unroll
    for (int column = 0; column < Across::outputs; ++column) {
      if (top + row >= int(out_height) || left + column >= int(out_width)) continue;
      const long long place = corner + (row * int(out_width) + column) * step;
      constexpr unsigned ONES = 0x3C003C00;
      Channels<PAIRS> pixel = residual ? residual[place] : Channels<PAIRS>{};
#pragma unroll
      for (int n = 0; n < PAIRS; ++n)
        pixel.pairs[n] =
            activated_pair<AFTER>(times_plus(pixel.pairs[n], ONES, sums[row][column].pairs[n]));
      out[place] = pixel;
    }
}

#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"

// The taps, the stride and the dilation along one axis, and the outputs that a thread makes there.
template <int TAPS, int STRIDE, int DILATION, int OUTPUTS>
struct Axis {
  static constexpr int taps = TAPS, stride = STRIDE, dilation = DILATION, outputs = OUTPUTS;
  static constexpr int inputs = (OUTPUTS - 1) * STRIDE + (TAPS - 1) * DILATION + 1;
};

template <int COUNT>
struct alignas(2 * COUNT) Channels { unsigned short bits[COUNT]; };

// AFTER(convolution of BEFORE(x) + bias + residual), with the channels last in every tensor.
// A thread makes a tile of pixels for COUNT channels, and reads each input of it once. `groups` is
// the number of such channels in a pixel. BEFORE keeps zero, so padding need not be told apart.
template <typename Down, typename Across, int COUNT, Activation BEFORE, Activation AFTER>
__global__ void __launch_bounds__(128) depthwise(
    const Channels<COUNT>* x, const Channels<COUNT>* __restrict__ weight,
    const Channels<COUNT>* __restrict__ bias, const Channels<COUNT>* residual,
    Channels<COUNT>* out, long long batch, long long groups, long long height, long long width,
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

  float sums[Down::outputs][Across::outputs][COUNT];
  const Channels<COUNT> start = bias ? bias[group] : Channels<COUNT>{};
#pragma unroll
  for (int n = 0; n < Down::outputs * Across::outputs * COUNT; ++n)
    sums[n / COUNT / Across::outputs][n / COUNT % Across::outputs][n % COUNT] =
        widen(start.bits[n % COUNT]);
  await_inputs();

#pragma unroll
  for (int i = 0; i < Down::inputs; ++i) {
    const bool has_row = unsigned(first_row + i) < unsigned(rows);
    const Channels<COUNT>* line = x + ((first_row + i) * columns + first_column) * step;
    float values[Across::inputs][COUNT];
#pragma unroll
    for (int j = 0; j < Across::inputs; ++j) {
      Channels<COUNT> pixel = {};
      if (has_row && unsigned(first_column + j) < unsigned(columns)) pixel = line[j * step];
#pragma unroll
      for (int n = 0; n < COUNT; ++n) values[j][n] = activated<BEFORE>(widen(pixel.bits[n]));
    }
#pragma unroll
    for (int row = 0; row < Down::outputs; ++row) {
      const int reach = i - row * Down::stride, tap_row = reach / Down::dilation;
      if (reach < 0 || reach % Down::dilation || tap_row >= Down::taps) continue;
#pragma unroll
      for (int tap = 0; tap < Across::taps; ++tap) {
        const Channels<COUNT> factors = weight[(tap_row * Across::taps + tap) * step];
#pragma unroll
        for (int column = 0; column < Across::outputs; ++column)
#pragma unroll
          for (int n = 0; n < COUNT; ++n)
            sums[row][column][n] += widen(factors.bits[n]) *
                                    values[column * Across::stride + tap * Across::dilation][n];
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
      Channels<COUNT> pixel = residual ? residual[place] : Channels<COUNT>{};
#pragma unroll
      for (int n = 0; n < COUNT; ++n)
        pixel.bits[n] = to_half(activated<AFTER>(sums[row][column][n] + widen(pixel.bits[n])));
      out[place] = pixel;
    }
}

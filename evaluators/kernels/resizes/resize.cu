#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"

// The two inputs that an output lies between along one axis, and the second one's share.
struct Between {
  int first, second;
  float share;
  __device__ Between(int output, float step, float start, int size) {
    const float place = fminf(fmaxf(output * step + start, 0), size - 1);
    first = place, second = min(first + 1, size - 1), share = place - first;
  }
};

// activated(resized x + residual), with the channels last and a thread for each word of the result.
template <Activation KIND>
__global__ void resize(const Halves* x, const Halves* residual, Halves* out, float down, float top,
                       float across, float left, long long batch, long long height, long long width,
                       long long out_height, long long out_width, long long words) {
  let_next_start();
  const unsigned at = thread_number(), pixel = at / int(words), line = pixel / int(out_width);
  const int image = line / int(out_height);
  if (image >= batch) return;
  const Between row(line % int(out_height), down, top, height);
  const Between column(pixel % int(out_width), across, left, width);
  x += image * height * width * words + at % int(words);
  await_inputs();
  float values[8] = {};
  if (residual) add(values, residual[at]);
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const bool is_below = corner / 2, is_right = corner % 2;
    const int i = is_below ? row.second : row.first, j = is_right ? column.second : column.first;
    const float share =
        (is_below ? row.share : 1 - row.share) * (is_right ? column.share : 1 - column.share);
    const Halves own = x[(i * int(width) + j) * int(words)];
#pragma unroll
    for (int n = 0; n < 8; ++n) values[n] += share * widen(own.bits[n]);
  }
#pragma unroll
  for (float& value : values) value = activated<KIND>(value);
  out[at] = to_halves(values);
}

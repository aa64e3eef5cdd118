// A product of a few rows, with an RMSNorm before it and an epilogue after it.
//
// A block computes a few outputs for up to 16 rows, and each of its warps sums a part of the depth.
// Every lane reads whole words, and hands them to the tensor cores as they come: that shuffles the
// terms of a sum, but the weights' and the rows' alike. No row's result depends on another's.

#include "activations.cuh"
#include "early.cuh"
#include "few_rows/weights.cuh"
#include "halves.cuh"

constexpr int TILE = 8;  // Outputs, or rows, of one side of a product of tiles.
constexpr int STEP = 4;  // Words that a warp reads from each output's weights at a time.

__device__ float as_float(unsigned short half) { return widen(half); }
__device__ float as_float(float value) { return value; }
__device__ void put(unsigned short& target, float value) { target = to_half(value); }
__device__ void put(float& target, float value) { target = value; }

// sums[16, 8] += x · otherᵀ, of which each lane has eight terms. `x` is one tile of rows, or two.
template <int ROW_TILES>
__device__ void add_terms(float (&sums)[4], const Pairs (&x)[ROW_TILES], const Pairs& other) {
  const Pairs &low = x[0], high = ROW_TILES > 1 ? x[ROW_TILES - 1] : Pairs{};
#pragma unroll
  for (int n = 0; n < 4; n += 2)
    add_product(sums, {low.pairs[n], high.pairs[n], low.pairs[n + 1], high.pairs[n + 1]},
                {other.pairs[n], other.pairs[n + 1]});
}

// `SHARING` weights share a scale. A block has `TILES` of outputs, and a warp keeps `AT_ONCE` steps
// of their weights under way. If `GATED`, the weights have the gates' rows and then the values'.
// `RESIDENT` blocks must fit on a multiprocessor. `bias` and `residual` may be null.
//
// The norm divides the sums, so that nothing waits for it. No gain is over 1, so none overflows.
template <int BITS, int DEPTH, int SHARING, bool NORMED, bool GATED, Activation KIND, typename Out,
          int ROW_TILES, int TILES, int WARPS, int AT_ONCE, int RESIDENT>
__global__ void __launch_bounds__(WARPS * LANES, RESIDENT)
    product(const Pairs* x, const Pairs* gain, const Pairs* weights, const unsigned short* scales,
            const Out* bias, const Out* residual, Out* out, float alpha, float epsilon,
            long long all_rows, long long outputs) {
  constexpr int PIECES = 16 / BITS, WORDS = DEPTH / 8 / PIECES, SIDES = GATED ? 2 : 1;
  constexpr int STEPS = (WORDS + STEP * WARPS - 1) / (STEP * WARPS);
  constexpr int ROWS = ROW_TILES * TILE, COLUMNS = TILES * TILE, THREADS = WARPS * LANES;
  constexpr int RESULTS = (ROWS * COLUMNS + THREADS - 1) / THREADS;
  __shared__ float all_sums[WARPS][SIDES][ROWS][COLUMNS], all_squares[WARPS][ROWS];
  let_next_start();

  // Neighbouring blocks take the same weights for other rows, and find them in the cache.
  const int bands = (int(all_rows) + ROWS - 1) / ROWS, width = outputs;
  const int first_row = blockIdx.x % bands * ROWS, first_column = blockIdx.x / bands * COLUMNS;
  const int rows = min(ROWS, int(all_rows) - first_row);
  const int warp = threadIdx.x / LANES, line = threadIdx.x % LANES / STEP,
            part = threadIdx.x % STEP;
  const int first_word = warp * STEPS * STEP + part;
  const auto has = [&](int step) {
    return WORDS % (STEP * WARPS) == 0 || first_word + step * STEP < WORDS;
  };

  // A step's words wait in a slot. One past the end reads the first word, and gets no terms.
  Pairs words[AT_ONCE][SIDES * TILES], gains[AT_ONCE][PIECES], terms[AT_ONCE][PIECES][ROW_TILES];
  unsigned short factors[AT_ONCE][SIDES * TILES];
  const auto load_constants = [&](int step) {
    const int slot = step % AT_ONCE, word = has(step) ? first_word + step * STEP : 0;
#pragma unroll
    for (int n = 0; n < SIDES * TILES; ++n) {
      const long long own =
          n / TILES * width + min(first_column + n % TILES * TILE + line, width - 1);
      words[slot][n] = streamed(weights + own * WORDS + word);
      if (BITS < 16)
        factors[slot][n] = scales[own * (DEPTH / SHARING) + word * 8 * PIECES / SHARING];
    }
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      if (NORMED) gains[slot][piece] = gain[word * PIECES + piece];
  };
  const auto load_terms = [&](int step) {
#pragma unroll
    for (int n = 0; n < PIECES * ROW_TILES; ++n) {
      const int row = first_row + min(n / PIECES * TILE + line, rows - 1);
      const Pairs* own = x + row * (DEPTH / 8) + (first_word + step * STEP) * PIECES + n % PIECES;
      terms[step % AT_ONCE][n % PIECES][n / PIECES] = has(step) ? *own : Pairs{};
    }
  };
#pragma unroll
  for (int step = 0; step < AT_ONCE && step < STEPS; ++step) load_constants(step);

  // A thread writes one column, in a few rows.
  const int column = threadIdx.x % COLUMNS, own = first_column + column;
  const auto row_of = [&](int n) { return (n * THREADS + int(threadIdx.x)) / COLUMNS; };
  const auto writes = [&](int n) { return row_of(n) < rows && own < width; };
  const auto place_of = [&](int n) { return (first_row + row_of(n)) * outputs + own; };
  Out biases[SIDES] = {}, residuals[RESULTS] = {};
#pragma unroll
  for (int side = 0; side < SIDES; ++side)
    if (bias && writes(0)) biases[side] = bias[side * width + own];
  await_inputs();
#pragma unroll
  for (int n = 0; n < RESULTS; ++n)
    if (residual && writes(n)) residuals[n] = residual[place_of(n)];

#pragma unroll
  for (int step = 0; step < AT_ONCE && step < STEPS; ++step) load_terms(step);

  float sums[SIDES * TILES][4] = {}, squares[ROW_TILES][4] = {};
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const int slot = step % AT_ONCE;
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      auto& own = terms[slot][piece];
      if constexpr (NORMED) {
#pragma unroll
        for (int n = 0; n < ROW_TILES; ++n) add_terms(squares[n], own, own[n]);
#pragma unroll
        for (int n = 0; n < 4 * ROW_TILES; ++n)
          own[n / 4].pairs[n % 4] = times(own[n / 4].pairs[n % 4], gains[slot][piece].pairs[n % 4]);
      }
#pragma unroll
      for (int n = 0; n < SIDES * TILES; ++n)
        add_terms(sums[n], own, restored<BITS>(words[slot][n], piece, factors[slot][n]));
    }
    if (step + AT_ONCE < STEPS) load_constants(step + AT_ONCE), load_terms(step + AT_ONCE);
  }

#pragma unroll
  for (int tile = 0; tile < ROW_TILES; ++tile) {
    const int row = tile * TILE + line;
#pragma unroll
    for (int n = 0; n < 2 * SIDES * TILES; ++n)
      all_sums[warp][n / 2 / TILES][row][n / 2 % TILES * TILE + 2 * part + n % 2] =
          sums[n / 2][2 * tile + n % 2];
    if (NORMED && part == line / 2)  // The diagonal of x · xᵀ.
      all_squares[warp][row] = line % 2 ? squares[tile][2 * tile + 1] : squares[tile][2 * tile];
  }
  __syncthreads();

#pragma unroll
  for (int n = 0; n < RESULTS && writes(n); ++n) {
    const int row = row_of(n);
    float totals[SIDES] = {}, square = 0;
#pragma unroll
    for (int each = 0; each < WARPS; ++each) {
      for (int side = 0; side < SIDES; ++side) totals[side] += all_sums[each][side][row][column];
      if (NORMED) square += all_squares[each][row];
    }
    const float factor = NORMED ? alpha * rsqrtf(square / DEPTH + epsilon) : alpha;
    float result = activated<KIND>(totals[0] * factor + as_float(biases[0]));
    if (GATED) result *= totals[SIDES - 1] * factor + as_float(biases[SIDES - 1]);
    put(out[place_of(n)], result + as_float(residuals[n]));
  }
}

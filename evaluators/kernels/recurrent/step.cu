#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"
#include "tiles.cuh"

constexpr int TILE = 8, SHARE = 128, GATES = 4;  // As in call.py.

__device__ float logistic(float x) { return 0.5f + 0.5f * quick_tanh(0.5f * x); }

// One step of an LSTM or a GRU, in each direction. A block makes TILE units of TILE samples, and
// each of its warps sums over a SHARE of the last state. It fetches its weights while the step
// before still runs. A GRU's fourth gate has zeros for weights.
//
// `given` is what the input adds to the gates, [steps, batch, directions, gates, WIDTH]. `out` is
// [steps, batch, directions, WIDTH]. States and cells are [directions, batch, WIDTH], and all of
// them but `cells` may be null.
template <int WIDTH, bool IS_LSTM>
__global__ void take_step(const unsigned short* given, const Pairs* __restrict__ weight,
                          const float* __restrict__ bias, const unsigned short* first_state,
                          const unsigned short* first_cell, float* cells, unsigned short* out,
                          unsigned short* last_state, unsigned short* last_cell, long long step,
                          long long steps, long long batch, long long directions,
                          long long first_reversed) {
  constexpr int WARPS = (WIDTH + SHARE - 1) / SHARE, PIECES = SHARE / 32, WORDS = WIDTH / 8;
  let_next_start();
  const int warp = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  const int unit = blockIdx.x % (WIDTH / TILE) * TILE + lane / 4;
  const int rest = blockIdx.x / (WIDTH / TILE);
  const int direction = rest % int(directions), first_sample = rest / int(directions) * TILE;
  const int word = warp * SHARE / 8 + lane % 4;
  const auto has = [&](int piece) { return WIDTH % SHARE == 0 || word + 4 * piece < WORDS; };
  Pairs factors[PIECES][GATES] = {}, recalled[PIECES] = {};
  float sums[GATES / 2][4];
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) {
    const int row = (direction * GATES + gate) * WIDTH + unit;
    sums[gate / 2][gate % 2 * 2] = sums[gate / 2][gate % 2 * 2 + 1] = warp ? 0 : bias[row];
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      if (has(piece)) factors[piece][gate] = weight[row * WORDS + word + 4 * piece];
  }
  const int ahead = direction >= first_reversed ? -1 : 1;
  const long long time = ahead > 0 ? step : steps - 1 - step;
  const auto in_time = [&](long long at, int sample) {
    return (at * batch + sample) * directions + direction;
  };
  const auto in_state = [&](int sample) { return (direction * batch + sample) * WIDTH; };
  const auto state_of = [&](int sample) -> const unsigned short* {
    if (step) return out + in_time(time - ahead, sample) * WIDTH;
    return first_state ? first_state + in_state(sample) : nullptr;
  };
  await_inputs();

  const int recalled_sample = min(first_sample + lane / 4, int(batch) - 1);
  const auto* state = reinterpret_cast<const Pairs*>(state_of(recalled_sample));
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    if (state && has(piece)) recalled[piece] = state[word + 4 * piece];
  constexpr int OWN_GATES = IS_LSTM ? 4 : 3;
  float inputs[2][GATES] = {}, kept[2] = {};
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    const int sample = first_sample + lane % 4 * 2 + n;
    if (warp || sample >= batch) continue;
#pragma unroll
    for (int gate = 0; gate < OWN_GATES; ++gate)
      inputs[n][gate] = widen(given[(in_time(time, sample) * OWN_GATES + gate) * WIDTH + unit]);
    if (!IS_LSTM && state) kept[n] = widen(state_of(sample)[unit]);
    if (IS_LSTM && step) kept[n] = cells[in_state(sample) + unit];
    if (IS_LSTM && !step && first_cell) kept[n] = widen(first_cell[in_state(sample) + unit]);
  }

  // Both operands take their terms in the same order, so a lane's may simply be adjacent.
#pragma unroll
  for (int n = 0; n < PIECES * 2 * GATES / 2; ++n) {
    const int piece = n / 4, at = n / 2 % 2 * 2, pair = n % 2;
    const unsigned *upper = factors[piece][2 * pair].pairs;
    const unsigned *lower = factors[piece][2 * pair + 1].pairs;
    add_product(sums[pair], {upper[at], lower[at], upper[at + 1], lower[at + 1]},
                {recalled[piece].pairs[at], recalled[piece].pairs[at + 1]});
  }
  __shared__ float parts[WARPS][2 * GATES][LANES];
#pragma unroll
  for (int n = 0; n < 2 * GATES; ++n) parts[warp][n][lane] = sums[n / 4][n % 4];
  __syncthreads();

#pragma unroll
  for (int n = 0; n < 2; ++n) {
    const int sample = first_sample + lane % 4 * 2 + n;
    if (warp || sample >= batch) continue;
    float own[GATES] = {}, result;
#pragma unroll
    for (int at = 0; at < WARPS * GATES; ++at)
      own[at % GATES] += parts[at / GATES][at % GATES * 2 + n][lane];
    const float first = logistic(inputs[n][0] + own[0]), second = logistic(inputs[n][1] + own[1]);
    if (IS_LSTM) {  // Its gates are input, output, forget and cell.
      const float forget = logistic(inputs[n][2] + own[2]);
      const float cell = forget * kept[n] + first * tanhf(inputs[n][3] + own[3]);
      cells[in_state(sample) + unit] = cell;
      if (last_cell && step == steps - 1) last_cell[in_state(sample) + unit] = to_half(cell);
      result = second * tanhf(cell);
    } else {  // Update, reset and new.
      result = first * kept[n] + (1 - first) * tanhf(inputs[n][2] + second * own[2]);
    }
    out[in_time(time, sample) * WIDTH + unit] = to_half(result);
    if (last_state && step == steps - 1) last_state[in_state(sample) + unit] = to_half(result);
  }
}

// Chooses the next token from each row of logits, as choice.py and draw.py do on the host.
//
// A row is cut into GROUPS groups of SIZE tokens. `score` spreads over the whole GPU, and sums each
// group up. `choose` then has a block for each row, and a thread for each group, which reads its
// group only if that can matter. Every sum has a fixed order, and reads no other row.

#include "early.cuh"
#include "halves.cuh"

constexpr int GROUPS = 1024;
constexpr unsigned SIGN = 0x80000000;
constexpr unsigned COUNT = (1 << 28) - 1, IN_PROMPT = 1 << 28;  // Of a tally.

// `SETTINGS` in choice.py.
struct alignas(16) Settings {
  float scale, top_k, top_p, uniform, repetition, presence, frequency;
  unsigned tally, banned, forced, unused[2];
};

// Its largest score, where that first is, and its weight if that score weighs 1.
struct alignas(16) Group {
  float largest;
  unsigned token;
  float weight;
};

// A row's scores lie in pieces, the groups' first ones first, so that a warp of `choose` reads
// neighbours.
struct alignas(16) Piece { float scores[8]; };

__device__ float minus_infinity() { return __uint_as_float(0xFF800000); }
__device__ float as_float(unsigned short half) { return widen(half); }
__device__ float as_float(double value) { return value; }
__device__ float as_float(float value) { return value; }

// Keys are unsigned integers that sort as the floats do.
__device__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value + 0.0f);  // The sum makes -0 into 0.
  return bits & SIGN ? ~bits : bits | SIGN;
}

__device__ float value_of(unsigned key) {
  key = max(key, key_of(minus_infinity()));
  return __uint_as_float(key & SIGN ? key ^ SIGN : ~key);
}

// These sort by the score, and then put the first token last.
__device__ unsigned long long rank_of(float score, unsigned token) {
  return 1ull * key_of(score) << 32 | ~token;
}

template <typename Value>
__device__ Value warp_max(Value value) {
  for (int apart = LANES / 2; apart; apart /= 2)
    value = max(value, __shfl_xor_sync(~0u, value, apart));
  return value;
}

__device__ float penalised(float logit, unsigned tally, const Settings& asked) {
  const unsigned count = tally & COUNT;
  if (count || tally & IN_PROMPT)
    logit = logit < 0 ? logit * asked.repetition : logit / asked.repetition;
  if (count) logit -= asked.presence + asked.frequency * count;
  return tally & asked.banned ? minus_infinity() : logit;
}

// A warp for each group of each row. NaN counts as minus infinity.
template <typename Logit, int SIZE>
__global__ void score(const Logit* logits, const Settings* settings, const unsigned* tallies,
                      Piece* pieces, Group* groups, long long stride, long long vocabulary) {
  constexpr int EACH = (SIZE + LANES - 1) / LANES;
  let_next_start();
  await_inputs();
  const long long row = thread_number() / LANES / GROUPS;
  const int group = thread_number() / LANES % GROUPS, lane = threadIdx.x % LANES;
  const auto has = [&](int place) { return place < SIZE && group * SIZE + place < vocabulary; };
  const Settings asked = settings[row];
  float scores[EACH];
#pragma unroll
  for (int n = 0, place = lane; n < EACH; ++n, place += LANES)
    scores[n] = has(place) ? as_float(logits[row * stride + group * SIZE + place]) : minus_infinity();
  unsigned long long best = 0;
#pragma unroll
  for (int n = 0, place = lane; n < EACH; ++n, place += LANES) {
    const unsigned token = group * SIZE + place;
    if (asked.tally && has(place))
      scores[n] = penalised(scores[n], tallies[(asked.tally - 1) * vocabulary + token], asked);
    scores[n] = fmaxf(scores[n], minus_infinity());
    best = max(best, rank_of(scores[n], token));
  }
  best = warp_max(best);
  Group found = {value_of(best >> 32), ~unsigned(best), 0};
  if (asked.scale) {
#pragma unroll
    for (int n = 0, place = lane; n < EACH && place < SIZE; ++n, place += LANES) {
      pieces[(row * (SIZE / 8) + place / 8) * GROUPS + group].scores[place % 8] = scores[n];
      if (scores[n] > minus_infinity())
        found.weight += exp2f((scores[n] - found.largest) * asked.scale);
    }
    found.weight = warp_sum(found.weight);
  }
  if (lane == 0) groups[row * GROUPS + group] = found;
}

// In each lane, the value that the last lane of the warp with that number gives.
template <typename Value>
__device__ Value of_warps(Value value) {
  __shared__ Value values[GROUPS / LANES];
  __syncthreads();
  if (threadIdx.x % LANES == LANES - 1) values[threadIdx.x / LANES] = value;
  __syncthreads();
  return values[threadIdx.x % LANES];
}

__device__ float block_sum(float value) { return warp_sum(of_warps(warp_sum(value))); }

template <typename Value>
__device__ Value block_max(Value value) { return warp_max(of_warps(warp_max(value))); }

// The sum of the lanes before this one.
__device__ float sum_before(float value) {
  const int lane = threadIdx.x % LANES;
  for (int apart = 1; apart < LANES; apart *= 2) {
    const float other = __shfl_up_sync(~0u, value, apart);
    if (lane >= apart) value += other;
  }
  value = __shfl_up_sync(~0u, value, 1);
  return lane ? value : 0;
}

// The thread whose weight is at this share of their running sum. It is never one of zero. The share
// becomes that of the weight itself.
__device__ unsigned place_at(float weight, float& share) {
  const float in_warp = sum_before(weight), of_warp = of_warps(in_warp + weight);
  const float before = __shfl_sync(~0u, sum_before(of_warp), threadIdx.x / LANES) + in_warp;
  const float rest = share * warp_sum(of_warp) - before;
  const bool is_reached = weight > 0 && rest >= 0;
  const auto last = block_max(is_reached ? 1ull * threadIdx.x << 32 | __float_as_uint(rest / weight) : 0);
  share = __uint_as_float(unsigned(last));
  return last >> 32;
}

// A floor, from `least` up, that keeps the `wanted` largest and their ties. It is found bit by bit.
template <typename Count>
__device__ float floor_of(float wanted, float least, Count count) {
  unsigned key = 0;
  for (unsigned bit = SIGN; bit; bit /= 2) {
    const float kept = key_of(least) >= (key | bit) ? wanted + 1 : count(value_of(key | bit));
    if (kept >= wanted) key |= bit;
    if (kept == wanted) break;
  }
  return value_of(key);
}

// A row's scores, as one thread of `choose` sees them.
template <int SIZE>
struct Row {
  const Piece* pieces;
  Group own;
  float largest, scale;

  __device__ float weight(float score) const { return exp2f((score - largest) * scale); }

  __device__ float score(unsigned group, unsigned place) const {
    return place < SIZE ? pieces[place / 8 * GROUPS + group].scores[place % 8] : minus_infinity();
  }

  // Calls `visit` with each score of this thread's group that is at least `floor`.
  template <typename Visit>
  __device__ void for_each(float floor, Visit visit) const {
    constexpr int AT_ONCE = 4;  // A load takes far longer than its visits.
    if (!(own.largest >= floor)) return;
#pragma unroll 1
    for (int first = 0; first < SIZE / 8; first += AT_ONCE) {
      Piece loaded[AT_ONCE];
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n)
        loaded[n] = pieces[min(first + n, SIZE / 8 - 1) * GROUPS + threadIdx.x];
#pragma unroll
      for (int n = 0; n < 8 * AT_ONCE; ++n)
        if (first + n / 8 < SIZE / 8 && loaded[n / 8].scores[n % 8] >= floor)
          visit(loaded[n / 8].scores[n % 8]);
    }
  }

  __device__ float own_weight(float floor) const {
    float sum = 0;
    for_each(floor, [&](float score) { sum += weight(score); });
    return sum;
  }

  // The groups' largest scores rule most others out. Usually a thread is left for each of the rest.
  __device__ float floor_of_top(float wanted) const {
    __shared__ float likely[GROUPS];
    __shared__ unsigned count;
    if (threadIdx.x == 0) count = 0;
    likely[threadIdx.x] = minus_infinity();
    const float least = floor_of(wanted, minus_infinity(), [&](float floor) {
      return __syncthreads_count(own.largest >= floor);
    });
    for_each(least, [&](float score) {
      if (score > minus_infinity()) likely[atomicAdd(&count, 1u) % GROUPS] = score;
    });
    __syncthreads();
    const float one = likely[threadIdx.x];
    const bool has_all = count <= GROUPS;
    return floor_of(wanted, least, [&](float floor) -> float {
      if (has_all) return __syncthreads_count(one >= floor);
      float kept = 0;
      for_each(floor, [&](float) { ++kept; });
      return block_sum(kept);
    });
  }
};

// As `_following` in draw.py.
__device__ float following(float uniform) {
  unsigned bits = unsigned(uniform * (1 << 24)) + 0x9E3779B9;
  bits = (bits ^ bits >> 16) * 0x85EBCA6B;
  bits = (bits ^ bits >> 13) * 0xC2B2AE35;
  return float(bits >> 8) / (1 << 24);
}

template <int SIZE>
__device__ unsigned drawn(const Row<SIZE>& row, const Settings& asked, long long vocabulary) {
  const bool has_top_k = asked.top_k < vocabulary;
  float floor = has_top_k ? row.floor_of_top(asked.top_k) : minus_infinity();
  float weight = has_top_k ? row.own_weight(floor) : row.own.weight * row.weight(row.own.largest);
  const float within = asked.top_p * block_sum(weight);
  for (float uniform = asked.uniform;; uniform = following(uniform)) {
    float share = uniform;
    const unsigned group = place_at(weight, share);
    const float score = row.score(group, threadIdx.x);
    const unsigned place = place_at(score >= floor ? row.weight(score) : 0, share);
    if (asked.top_p >= 1) return group * SIZE + place;
    floor = value_of(key_of(row.score(group, place)) + 1);
    weight = row.own_weight(floor);
    if (!(block_sum(weight) >= within)) return group * SIZE + place;
  }
}

template <typename Id, int SIZE>
__global__ void __launch_bounds__(GROUPS, 1)
    choose(const Settings* settings, const Piece* pieces, const Group* groups, unsigned* tallies,
           Id* ids, long long vocabulary) {
  static_assert(SIZE <= GROUPS, "a thread takes each token of a group");
  await_inputs();
  const Settings asked = settings[blockIdx.x];
  const Group own = groups[blockIdx.x * GROUPS + threadIdx.x];
  const auto best = block_max(rank_of(own.largest, own.token));
  const float largest = value_of(best >> 32);
  unsigned token = ~unsigned(best);
  const Row<SIZE> row = {pieces + blockIdx.x * (SIZE / 8) * GROUPS, own, largest, asked.scale};
  if (asked.forced)
    token = asked.forced - 1;
  else if (asked.scale && largest - largest == 0)  // An infinity leaves nothing to weigh.
    token = drawn(row, asked, vocabulary);
  if (threadIdx.x == 0) {
    ids[blockIdx.x] = token;
    if (asked.tally) ++tallies[(asked.tally - 1) * vocabulary + token];
  }
}

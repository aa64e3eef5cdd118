// Chooses the next token from each row of logits, as choice.py and draw.py do on the host.
//
// A row is cut into GROUPS groups of SIZE tokens. `score` spreads over the whole GPU, and sums each
// group up. `choose` then has a block for each row, and a thread for each group, which reads its
// group only if that can matter. Every sum has a fixed order, and reads no other row.

#include "early.cuh"
#include "halves.cuh"
#include "wide_block.cuh"

constexpr int GROUPS = THREADS;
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
struct alignas(16) Piece {
  float scores[8];
};

__device__ float as_float(unsigned short half) { return widen(half); }
__device__ float as_float(double value) { return value; }
__device__ float as_float(float value) { return value; }

// These sort by the score, and then put the first token last.
__device__ unsigned long long rank_of(float score, unsigned token) {
  return 1ull * key_of(score) << 32 | ~token;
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
    scores[n] =
        has(place) ? as_float(logits[row * stride + group * SIZE + place]) : minus_infinity();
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

struct alignas(8) Scored {
  float score;
  unsigned token;
};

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

  // The floor that keeps the `wanted` largest, by a pass over the row for each bit.
  __device__ float floor_of_top(int wanted) const {
    return value_of(key_of_top(wanted, [&](unsigned key) {
      float kept = 0;
      for_each(value_of(key), [&](float) { ++kept; });
      return int(block_sum(kept));
    }));
  }

  // The same for the fewest, from `least` up, that have this share of their weight.
  __device__ float floor_within(float share, float least) const {
    const float wanted = share * block_sum(own_weight(least));
    const auto floor_at = [&](unsigned key) { return value_of(max(key, key_of(least))); };
    return floor_at(key_of_top(1, [&](unsigned key) {
      return block_sum(own_weight(floor_at(key))) >= wanted ? 2 : 0;
    }));
  }

  // Gives each token that both of those keep to a thread, in their order. The groups' own largest
  // rule most others out at once. False if more are left than there are threads.
  __device__ bool deal_top(int wanted, float share, Scored& dealt) const {
    __shared__ Scored likely[GROUPS], in_order[GROUPS];
    __shared__ unsigned open[GROUPS], groups, count;
    if (wanted > GROUPS) return false;
    if (threadIdx.x == 0) groups = count = 0;
    in_order[threadIdx.x] = {minus_infinity(), 0};
    const unsigned own_key = key_of(own.largest);
    const auto groups_from = [&](unsigned key) { return __syncthreads_count(own_key >= key); };
    const float least =
        value_of(max(key_of_top(wanted, groups_from), key_of(minus_infinity()) + 1));
    if (own.largest >= least) open[atomicAdd(&groups, 1u)] = threadIdx.x;
    __syncthreads();
    for (unsigned at = threadIdx.x; at < groups * (SIZE / 8); at += GROUPS) {
      const unsigned group = open[at / (SIZE / 8)], piece = at % (SIZE / 8);
      const Piece loaded = pieces[piece * GROUPS + group];
#pragma unroll
      for (unsigned n = 0; n < 8; ++n)
        if (loaded.scores[n] >= least)
          likely[atomicAdd(&count, 1u) % GROUPS] = {loaded.scores[n], group * SIZE + piece * 8 + n};
    }
    __syncthreads();
    if (count > GROUPS) return false;
    if (threadIdx.x < count) {
      const Scored one = likely[threadIdx.x];
      int larger = 0, earlier = 0;
      for (unsigned n = 0; n < count; ++n)
        larger += likely[n].score > one.score, earlier += likely[n].token < one.token;
      if (larger < wanted) in_order[earlier] = one;
    }
    __syncthreads();
    dealt = in_order[threadIdx.x];
    if (share < 1 && threadIdx.x < count) {
      float total = 0, likelier = 0;
      for (unsigned n = 0; n < count; ++n) {
        const float score = in_order[n].score, other = weight(score);
        total += other, likelier += score > dealt.score ? other : 0;
      }
      if (likelier >= share * total) dealt.score = minus_infinity();
    }
    return true;
  }
};

// As `_following` in draw.py.
__device__ float following(float uniform) {
  unsigned bits = unsigned(uniform * (1 << 24)) + 0x9E3779B9;
  bits = (bits ^ bits >> 16) * 0x85EBCA6B;
  bits = (bits ^ bits >> 13) * 0xC2B2AE35;
  return float(bits >> 8) / (1 << 24);
}

// Among the tokens from a floor up. `weight` is that of those in this thread's group.
template <int SIZE>
__device__ Scored drawn_from(const Row<SIZE>& row, float floor, float weight, float share) {
  const unsigned group = place_at(weight, share);
  const float score = row.score(group, threadIdx.x);
  const unsigned place = place_at(score >= floor ? row.weight(score) : 0, share);
  return {row.score(group, place), group * SIZE + place};
}

// As `_among_top_k` in draw.py.
template <int SIZE>
__device__ unsigned among_top_k(const Row<SIZE>& row, const Settings& asked) {
  __shared__ unsigned token;
  float share = asked.uniform;
  if (Scored dealt; row.deal_top(asked.top_k, asked.top_p, dealt)) {
    if (place_at(row.weight(dealt.score), share) == threadIdx.x) token = dealt.token;
    __syncthreads();
    return token;
  }
  float floor = row.floor_of_top(asked.top_k);
  if (asked.top_p < 1) floor = row.floor_within(asked.top_p, floor);
  return drawn_from(row, floor, row.own_weight(floor), share).token;
}

// As `_among_all` in draw.py.
template <int SIZE>
__device__ unsigned among_all(const Row<SIZE>& row, const Settings& asked) {
  float floor = minus_infinity(), weight = row.own.weight * row.weight(row.own.largest);
  const float within = asked.top_p < 1 ? asked.top_p * block_sum(weight) : 0;
  for (float uniform = asked.uniform;; uniform = following(uniform)) {
    const Scored drawn = drawn_from(row, floor, weight, uniform);
    if (asked.top_p >= 1) return drawn.token;
    floor = value_of(key_of(drawn.score) + 1);
    weight = row.own_weight(floor);
    if (!(block_sum(weight) >= within)) return drawn.token;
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
    token = asked.top_k < vocabulary ? among_top_k(row, asked) : among_all(row, asked);
  if (threadIdx.x == 0) {
    ids[blockIdx.x] = token;
    if (asked.tally) ++tallies[(asked.tally - 1) * vocabulary + token];
  }
}

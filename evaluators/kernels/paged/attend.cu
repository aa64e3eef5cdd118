// Causal attention over pages, on tensor cores, with the softmax taken as the pages go by.
//
// A warp takes a tile: some neighbouring tokens of one request, and the GROUP queries of each that
// share a cached head. Those are the rows of its products, eight in each of BANKS. Lane 4r + q
// holds row r's words q, q + 4 and so on, of queries, keys, values and results alike. The order of
// channels within a product is then not the tensor core's own, which changes no sum.
//
// With few tiles, several warps take the pages of each in turn, and join.cu adds their results.

#include "pages.cuh"

constexpr float HIDDEN = -3e38f;

struct alignas(16) Tile { long long first, count; };

// Brings a constant near, while the kernel before is still running.
__device__ void prefetch(const void* address) {
#ifdef __CUDACC_RTC__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

template <int PIECES>
__device__ void load(Pairs (&words)[2][PIECES], const Pairs* source) {
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
    for (int half = 0; half < 2; ++half)
      words[half][piece] = source[piece * PIECE_WORDS + half * LANES];
}

// `scores` is [half of the page][bank × 2 + token], as the tensor core gives it.
template <int PIECES, int BANKS>
__device__ void score(float (&scores)[2][4], const Pairs (&queries)[BANKS][PIECES],
                      const Pairs (&keys)[2][PIECES]) {
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece)
#pragma unroll
    for (int n = 0; n < 4; n += 2) {
      unsigned rows[4] = {};
      for (int bank = 0; bank < BANKS; ++bank)
        for (int k = 0; k < 2; ++k) rows[2 * k + bank] = queries[bank][piece].pairs[n + k];
      for (int half = 0; half < 2; ++half) {
        const Pairs& key = keys[half][piece];
        add_product(scores[half], rows, {key.pairs[n], key.pairs[n + 1]});
      }
    }
}

// Turns one bank's scores into weights, and brings its earlier sums to their scale.
template <int PAIRS>
__device__ void weigh(float (&scores)[2][4], int bank, Weight& weight, float (&sums)[PAIRS][4]) {
  float peak = weight.peak;
  for (auto& half : scores) peak = fmaxf(peak, fmaxf(half[2 * bank], half[2 * bank + 1]));
  for (int apart = 1; apart < QUAD; apart *= 2)
    peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, apart));
  if (peak > weight.peak) {
    const float factor = exp2f(weight.peak - peak);
    weight = {peak, weight.total * factor};
#pragma unroll
    for (auto& sum : sums) sum[2 * bank] *= factor, sum[2 * bank + 1] *= factor;
  }
  for (auto& half : scores)
    for (int n = 2 * bank; n < 2 * bank + 2; ++n) weight.total += half[n] = exp2f(half[n] - peak);
}

template <int PIECES>
__device__ void mix(float (&sums)[4 * PIECES][4], const float (&weights)[2][4],
                    const Pairs (&values)[2][PIECES]) {
  float all[8];
  for (int n = 0; n < 8; ++n) all[n] = weights[n / 4][n % 4];
  const Pairs rows = to_pairs(all);
#pragma unroll
  for (int n = 0; n < 4 * PIECES; ++n)
    add_product(sums[n], rows.pairs, {transposed(values[0][n / 4].pairs[n % 4]),
                                      transposed(values[1][n / 4].pairs[n % 4])});
}

// Where each tile is one token, it APPENDS that token too, and has read its first page by the time
// that `qkv` is ready. `scale` includes log2(e). A query sees `window` keys at most.
template <int DEPTH, int HEADS, int GROUP, bool NORMS, bool ROTATES, bool APPENDS>
__global__ void attend(const Token* tokens, const long long* tables, const Tile* tiles,
                       const Halves* qkv, const Halves* gains, const Halves* angles, Halves* out,
                       Floats* parts, Weight* weights, float epsilon, float scale, long long window,
                       long long layer, long long tile_count, long long split_count) {
  constexpr int PIECES = DEPTH / 32, WORDS = DEPTH / 8, BANKS = APPENDS && GROUP <= 8 ? 1 : 2;
  let_next_start();
  const int warp = thread_number() / LANES, lane = threadIdx.x % LANES, line = lane / QUAD;
  const int count = tile_count, splits = split_count;
  const int split = warp / count % splits, head = warp / count / splits;
  const int number = count - 1 - warp % count;  // A prompt's last tiles take longest.
  const Tile tile = APPENDS ? Tile{number, 1} : tiles[number];
  const Token first = tokens[tile.first];
  const int start = first.place, last = start + tile.count - 1, reach = window;
  const bool is_idle = head >= HEADS || !tile.count || start < 0 || split >= splits_with(last);
  if (is_idle) return await_inputs();

  const int first_page = start < reach ? 0 : (start - reach + 1) / PAGE_TOKENS;
  const auto address_of = [&](int page) { return tables[first.table + max(page, first_page)]; };
  const long long stored = layer * HEADS + head;
  const auto words_at = [&](long long address) { return head_in<DEPTH>(address, stored) + lane; };
  int page = last / PAGE_TOKENS - split;
  Pairs* here = words_at(address_of(page));
  long long next = address_of(page - splits);
  Pairs queries[BANKS][PIECES], keys[2][PIECES] = {}, values[2][PIECES] = {};
  if (ROTATES) prefetch(angles + first.position * WORDS + lane % WORDS);
  if (NORMS) prefetch(gains + lane % (2 * WORDS));
  if (!APPENDS) await_inputs();
  if (page >= first_page) load(keys, here), load(values, here + PIECES * PIECE_WORDS);
  if (APPENDS) await_inputs();

  int own[BANKS];  // Which of the tile's tokens each row belongs to. Spare rows repeat the first.
#pragma unroll
  for (int bank = 0; bank < BANKS; ++bank) {
    const int row = 8 * bank + line;
    own[bank] = row / GROUP < tile.count ? row / GROUP : 0;
    const long long token = tile.first + own[bank];
    const Halves* query = qkv + (token * (GROUP + 2) * HEADS + head * GROUP + row % GROUP) * WORDS;
    const long long position = APPENDS ? first.position : tokens[token].position;
    prepare<DEPTH, NORMS, ROTATES>(queries[bank], query, gains, epsilon, angles, position);
  }
  if (APPENDS) {
    const Halves* key = qkv + (tile.first * (GROUP + 2) * HEADS + GROUP * HEADS + head) * WORDS;
    const Pairs* value = reinterpret_cast<const Pairs*>(key) + HEADS * WORDS + lane % QUAD;
    Pairs new_keys[PIECES], new_values[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) new_values[piece] = value[QUAD * piece];
    prepare<DEPTH, NORMS, ROTATES>(new_keys, key, gains + WORDS, epsilon, angles, first.position);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      if (split == 0 && 8 * half + line == last % PAGE_TOKENS)
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
          Pairs* slot = here + piece * PIECE_WORDS + half * LANES;
          slot[0] = keys[half][piece] = new_keys[piece];
          slot[PIECES * PIECE_WORDS] = values[half][piece] = new_values[piece];
        }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half)  // A weight of zero does not hide a NaN that was left there.
    if (page * PAGE_TOKENS + 8 * half + line > last)
      for (Pairs& word : values[half]) word = {};

  float sums[4 * PIECES][4] = {};
  Weight weight[2] = {{NO_SCORE, 0}, {NO_SCORE, 0}};
  for (; page >= first_page; page -= splits) {
    const bool goes_on = page - splits >= first_page;
    here = words_at(next), next = address_of(page - 2 * splits);
    float scores[2][4] = {};
    score(scores, queries, keys);
    if (goes_on) load(keys, here);
#pragma unroll
    for (int bank = 0; bank < BANKS; ++bank) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int place = page * PAGE_TOKENS + n / 2 * 8 + lane % QUAD * 2 + n % 2;
        const unsigned distance = start + own[bank] - place;
        float& value = scores[n / 2][2 * bank + n % 2];
        value = distance < unsigned(reach) ? value * scale : HIDDEN;
      }
      weigh(scores, bank, weight[bank], sums);
    }
    mix(sums, scores, values);
    if (goes_on) load(values, here + PIECES * PIECE_WORDS);
  }

#pragma unroll
  for (int bank = 0; bank < BANKS; ++bank) {
    const int row = 8 * bank + line;
    const float total = quad_sum(weight[bank].total), factor = splits == 1 ? 1 / total : 1;
    if (row / GROUP >= tile.count) continue;
    const long long query = ((tile.first + own[bank]) * HEADS + head) * GROUP + row % GROUP;
    if (splits > 1) weights[query * splits + split] = {weight[bank].peak, total};
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      float result[8];
      for (int n = 0; n < 8; ++n) result[n] = sums[4 * piece + n / 2][2 * bank + n % 2] * factor;
      const long long word = (query * splits + split) * WORDS + QUAD * piece + lane % QUAD;
      if (splits == 1) {
        out[word] = to_halves(result);
      } else {
        parts[2 * word] = {result[0], result[1], result[2], result[3]};
        parts[2 * word + 1] = {result[4], result[5], result[6], result[7]};
      }
    }
  }
}

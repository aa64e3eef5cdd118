// Chooses the next token from each row of logits. A block of THREADS works on each row.
//
// It includes no header, since NVRTC's wheel has none of CUDA's.

constexpr unsigned THREADS = 1024, LANES = 32;
constexpr unsigned SIGN = 0x80000000;

struct Half {
  unsigned short bits;

  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

// As `Draw` in draw.py. A scale of zero asks for the likeliest token.
struct alignas(16) Draw {
  float scale, top_k, top_p, uniform;
};

__device__ float minus_infinity() { return __uint_as_float(0xFF800000); }

// `exp2f` spends three more instructions on results that are too small to count.
__device__ float power_of_2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

// Keys are unsigned integers that sort as the floats do.
__device__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value + 0.0f);  // The sum makes -0 into 0.
  return bits & SIGN ? ~bits : bits | SIGN;
}

__device__ float value_of(unsigned key) { return __uint_as_float(key & SIGN ? key ^ SIGN : ~key); }

// The low half of this row's id, which is an int32 or an int64.
__device__ unsigned* own_id(char* ids, size_t id_bytes) {
  return reinterpret_cast<unsigned*>(ids + blockIdx.x * id_bytes);
}

// Calls `visit(column, logit)` on this thread's share of the columns before `end`, in order. Some
// columns after it come too, with NaN, which fails every comparison.
template <typename Logit, typename Visit>
__device__ void for_each(const Logit* row, unsigned end, Visit visit) {
  constexpr unsigned AT_ONCE = 8;  // A load takes far longer than its visit.
  unsigned start = threadIdx.x;
  const auto visit_batch = [&](bool is_whole) {
    const Logit* own = row + start;
    Logit loaded[AT_ONCE];
    memset(loaded, 0xFF, sizeof loaded);
    for (unsigned n = 0; n < AT_ONCE; ++n)
      if (is_whole || start + n * THREADS < end) loaded[n] = own[n * THREADS];
    for (unsigned n = 0; n < AT_ONCE; ++n) visit(start + n * THREADS, loaded[n]);
  };
#pragma unroll 1
  for (; start + (AT_ONCE - 1) * THREADS < end; start += AT_ONCE * THREADS) visit_batch(true);
  if (start < end) visit_batch(false);
}

// Writes the first place that has the row's largest value, as NumPy does.
template <typename Logit>
__global__ void __launch_bounds__(THREADS, 1)
    argmax(const Logit* logits, size_t columns, char* ids, size_t id_bytes) {
  __shared__ unsigned largest, first;
  if (threadIdx.x == 0) largest = 0, first = columns - 1;

  float best = minus_infinity();
  unsigned place = 0;
  for_each(logits + blockIdx.x * columns, columns, [&](unsigned column, float logit) {
    if (logit > best) best = logit, place = column;
  });

  __syncthreads();
  const unsigned key = key_of(best);
  atomicMax(&largest, key);
  __syncthreads();
  if (key == largest) atomicMin(&first, place);
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned* id = own_id(ids, id_bytes);
    id[0] = first;
    if (id_bytes == 8) id[1] = 0;
  }
}

__device__ float warp_sum(float value) {
  for (unsigned apart = LANES / 2; apart; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
  return value;
}

// Every thread gets the same sum.
__device__ float block_sum(float value) {
  __shared__ float of_warp[THREADS / LANES];
  value = warp_sum(value);
  if (threadIdx.x % LANES == 0) of_warp[threadIdx.x / LANES] = value;
  __syncthreads();
  value = of_warp[threadIdx.x % LANES];
  __syncthreads();
  return warp_sum(value);
}

// The weight of the tokens before `end` whose logit is at least `floor`.
template <typename Logit, typename Weight>
__device__ float total(const Logit* row, unsigned end, float floor, Weight weight) {
  float sum = 0;
  for_each(row, end, [&](unsigned, float logit) {
    const float share = weight(logit);  // Outside the condition, which then needs no branch.
    if (logit >= floor) sum += share;
  });
  return block_sum(sum);
}

// The highest floor, from `least` up, at which the total still reaches `wanted`.
template <typename Logit, typename Weight>
__device__ float highest_floor(const Logit* row, unsigned end, float least, float wanted,
                               Weight weight) {
  float best = least;
  for (unsigned key = 0, bit = SIGN; bit; bit /= 2) {
    // Some keys stand for NaN. The low ones become `least`, and the high ones keep no token.
    float floor = value_of(key | bit);
    if (!((key | bit) & SIGN)) floor = fmaxf(floor, least);
    const float sum = total(row, end, floor, weight);
    if (sum >= wanted) key |= bit, best = fmaxf(best, floor);
    if (sum == wanted) break;
  }
  return best;
}

// Replaces the likeliest token, which `argmax` wrote, by one drawn as in draw.py. It sorts nothing:
// it finds the least logit that `top_k` keeps, then the least that `top_p` keeps, then the token,
// each bit by bit with one sum over the row for each bit.
template <typename Logit>
__global__ void __launch_bounds__(THREADS, 1)
    draw(const Logit* logits, size_t columns, const Draw* draws, char* ids, size_t id_bytes) {
  const Draw asked = draws[blockIdx.x];
  if (asked.scale == 0) return;
  const Logit* row = logits + blockIdx.x * columns;
  unsigned* id = own_id(ids, id_bytes);
  const float largest = row[*id];
  const auto one = [](float) { return 1.0f; };
  const auto weight = [=](float logit) { return power_of_2((logit - largest) * asked.scale); };

  float floor = minus_infinity();
  if (asked.top_k < columns) floor = highest_floor(row, columns, floor, asked.top_k, one);
  if (asked.top_p < 1) {
    const float wanted = total(row, columns, floor, weight) * asked.top_p;
    floor = highest_floor(row, columns, floor, wanted, weight);
  }

  // Rounded down, so that it stays below the whole weight.
  const float wanted = __fmul_rz(total(row, columns, floor, weight), asked.uniform);
  unsigned token = 0;
  for (unsigned bit = SIGN >> __clz(unsigned(columns)); bit; bit /= 2)
    if ((token | bit) < columns && total(row, token | bit, floor, weight) <= wanted) token |= bit;
  if (threadIdx.x == 0) *id = token;
}

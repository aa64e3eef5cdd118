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

// Writes the first place that has the row's largest value, as NumPy does.
template <typename Logit>
__global__ void __launch_bounds__(THREADS)
    argmax(const Logit* logits, size_t columns, char* ids, size_t id_bytes) {
  constexpr unsigned LOADS_AT_ONCE = 8;
  __shared__ unsigned largest, first;
  const Logit* row = logits + blockIdx.x * columns;
  const unsigned last = columns - 1;
  if (threadIdx.x == 0) largest = 0, first = last;

  float best = minus_infinity();
  unsigned place = 0;
  for (unsigned start = threadIdx.x; start <= last; start += LOADS_AT_ONCE * THREADS) {
    Logit values[LOADS_AT_ONCE];
    // Past the row's end, its last value is read again.
    const auto column = [&](unsigned n) { return min(start + n * THREADS, last); };
#pragma unroll
    for (unsigned n = 0; n < LOADS_AT_ONCE; ++n) values[n] = row[column(n)];
#pragma unroll
    for (unsigned n = 0; n < LOADS_AT_ONCE; ++n)
      if (float(values[n]) > best) best = values[n], place = column(n);
  }

  __syncthreads();
  atomicMax(&largest, key_of(best));
  __syncthreads();
  if (key_of(best) == largest) atomicMin(&first, place);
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
#pragma unroll 8
  for (unsigned column = threadIdx.x; column < end; column += THREADS) {
    const float logit = row[column];
    sum += logit >= floor ? weight(logit) : 0;
  }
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
__global__ void __launch_bounds__(THREADS)
    draw(const Logit* logits, size_t columns, const Draw* draws, char* ids, size_t id_bytes) {
  const Draw asked = draws[blockIdx.x];
  if (asked.scale == 0) return;
  const Logit* row = logits + blockIdx.x * columns;
  unsigned* id = own_id(ids, id_bytes);
  const float largest = row[*id];
  const auto one = [](float) { return 1.0f; };
  const auto weight = [=](float logit) { return exp2f((logit - largest) * asked.scale); };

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

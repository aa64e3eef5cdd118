// Sums, maxima and searches across a block of 1,024 threads. Each has a fixed order.
// It must follow halves.cuh.

constexpr int THREADS = 1024;
constexpr unsigned SIGN = 0x80000000;

__device__ float minus_infinity() { return __uint_as_float(0xFF800000); }

// Keys are unsigned integers that sort as the floats do.
__device__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value + 0.0f);  // The sum makes -0 into 0.
  return bits & SIGN ? ~bits : bits | SIGN;
}

__device__ float value_of(unsigned key) {
  key = max(key, key_of(minus_infinity()));
  return __uint_as_float(key & SIGN ? key ^ SIGN : ~key);
}

template <typename Value>
__device__ Value warp_max(Value value) {
  for (int apart = LANES / 2; apart; apart /= 2)
    value = max(value, __shfl_xor_sync(~0u, value, apart));
  return value;
}

// In each lane, the value that the last lane of the warp with that number gives.
template <typename Value>
__device__ Value of_warps(Value value) {
  __shared__ Value values[THREADS / LANES];
  __syncthreads();
  if (threadIdx.x % LANES == LANES - 1) values[threadIdx.x / LANES] = value;
  __syncthreads();
  return values[threadIdx.x % LANES];
}

__device__ float block_sum(float value) { return warp_sum(of_warps(warp_sum(value))); }

template <typename Value>
__device__ Value block_max(Value value) {
  return warp_max(of_warps(warp_max(value)));
}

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
  const auto last =
      block_max(is_reached ? 1ull * threadIdx.x << 32 | __float_as_uint(rest / weight) : 0);
  share = __uint_as_float(unsigned(last));
  return last >> 32;
}

// The key of a floor that keeps the `wanted` largest and their ties. It is found bit by bit.
template <typename Count>
__device__ unsigned key_of_top(int wanted, Count count_from) {
  unsigned key = 0;
  for (unsigned bit = SIGN; bit; bit /= 2) {
    const int kept = count_from(key | bit);
    if (kept >= wanted) key |= bit;
    if (kept == wanted) break;
  }
  return key;
}

// A formula is a type, made of the terms below. A term stands for a dense tensor, and its `at<N>`
// gives the N values from a place that is a multiple of N.

#include "activations.cuh"
#include "early.cuh"
#include "halves.cuh"

using Half = unsigned short;
using Sources = const void* const*;

template <typename Type, int N>
struct alignas(N * sizeof(Type) < 16 ? N * sizeof(Type) : 16) Stored { Type each[N]; };
template <int N>
struct Values { float each[N]; };

__device__ float widen(float value) { return value; }
__device__ void put(float& target, float value) { target = value; }
__device__ void put(Half& target, float value) { target = to_half(value); }

template <int N, typename Make>
__device__ Values<N> made_by(Make make) {
  Values<N> result;
#pragma unroll
  for (int n = 0; n < N; ++n) result.each[n] = make(n);
  return result;
}

// For a term whose N values do not lie side by side.
template <typename Term, int N>
__device__ Values<N> in_halves(Sources sources, unsigned place) {
  const auto low = Term::template at<N / 2>(sources, place);
  const auto high = Term::template at<N / 2>(sources, place + N / 2);
  return made_by<N>([&](int n) { return n < N / 2 ? low.each[n] : high.each[n - N / 2]; });
}

template <int NUMBER, typename Type>
struct Read {
  template <int N>
  static __device__ Values<N> at(Sources sources, unsigned place) {
    const auto stored = static_cast<const Stored<Type, N>*>(sources[NUMBER])[place / N];
    return made_by<N>([&](int n) { return widen(stored.each[n]); });
  }
};

template <unsigned BITS>
struct Number {
  template <int N>
  static __device__ Values<N> at(Sources, unsigned) {
    return made_by<N>([](int) { return __uint_as_float(BITS); });
  }
};

template <unsigned SIZE, unsigned STRIDE>
struct Run { static constexpr unsigned size = SIZE, stride = STRIDE; };

// A view of X. The innermost axis comes first.
template <typename X, unsigned OFFSET, typename Inner, typename... Outer>
struct Strided {
  template <int N>
  static __device__ Values<N> at(Sources sources, unsigned place) {
    constexpr bool IN_ONE_RUN = Inner::size % N == 0;
    constexpr bool ALIGNED = (OFFSET | ... | Outer::stride) % N == 0;
    unsigned from = OFFSET + place % Inner::size * Inner::stride, rest = place / Inner::size;
    ((from += rest % Outer::size * Outer::stride, rest /= Outer::size), ...);
    if constexpr (N == 1 || (IN_ONE_RUN && ALIGNED && Inner::stride == 1)) {
      return X::template at<N>(sources, from);
    } else if constexpr (IN_ONE_RUN && Inner::stride == 0) {
      const float repeated = X::template at<1>(sources, from).each[0];
      return made_by<N>([&](int) { return repeated; });
    } else {
      return in_halves<Strided, N>(sources, place);
    }
  }
};

// Each row is so many values of A, and then so many of B.
template <typename A, unsigned OF_A, typename B, unsigned OF_B>
struct Joined {
  template <int N>
  static __device__ Values<N> at(Sources sources, unsigned place) {
    if constexpr ((OF_A | OF_B) % N == 0) {
      const unsigned row = place / (OF_A + OF_B), column = place % (OF_A + OF_B);
      if (column < OF_A) return A::template at<N>(sources, row * OF_A + column);
      return B::template at<N>(sources, row * OF_B + column - OF_A);
    } else {
      return in_halves<Joined, N>(sources, place);
    }
  }
};

enum Operator { Add, Sub, Mul, Div };

template <Operator KIND, typename A, typename B>
struct Binary {
  template <int N>
  static __device__ Values<N> at(Sources sources, unsigned place) {
    const auto left = A::template at<N>(sources, place), right = B::template at<N>(sources, place);
    return made_by<N>([&](int n) {
      const float a = left.each[n], b = right.each[n];
      return KIND == Add ? a + b : KIND == Sub ? a - b : KIND == Mul ? a * b : a / b;
    });
  }
};

template <Activation KIND, typename X>
struct Activated {
  template <int N>
  static __device__ Values<N> at(Sources sources, unsigned place) {
    const auto x = X::template at<N>(sources, place);
    return made_by<N>([&](int n) { return activated<KIND>(x.each[n]); });
  }
};

template <typename Formula, int N, typename To, typename... From>
__global__ void pointwise(long long threads, Stored<To, N>* out, const From*... given) {
  let_next_start();
  await_inputs();
  const unsigned thread = thread_number();
  if (thread >= threads) return;
  const void* const sources[] = {given..., nullptr};
  const auto values = Formula::template at<N>(sources, thread * N);
  Stored<To, N> result;
#pragma unroll
  for (int n = 0; n < N; ++n) put(result.each[n], values.each[n]);
  out[thread] = result;
}

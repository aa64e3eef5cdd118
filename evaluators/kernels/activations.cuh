// The activations, by the names that calls store.

enum Activation { none, relu, relu6, sigmoid, hard_sigmoid, silu, hard_swish, gelu, tanh_gelu };

// One instruction, which is as exact as fp16.
__device__ float quick_tanh(float x) {
#ifdef __CUDACC_RTC__
  asm("tanh.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

template <Activation KIND>
__device__ float activated(float x) {
  const float half = 0.5f * x;
  if (KIND == relu) return fmaxf(x, 0);
  if (KIND == relu6) return fminf(fmaxf(x, 0), 6);
  if (KIND == sigmoid) return 1 / (1 + expf(-x));
  if (KIND == hard_sigmoid) return fminf(fmaxf(x * (1 / 6.f) + 0.5f, 0), 1);
  if (KIND == silu) return half + half * quick_tanh(half);
  if (KIND == hard_swish) return x * activated<hard_sigmoid>(x);
  if (KIND == gelu) return half + half * erff(0.70710678f * x);
  if (KIND == tanh_gelu) return half + half * quick_tanh(x * (0.79788456f + 0.03567741f * x * x));
  return x;
}

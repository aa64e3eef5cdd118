// The activations, by the names that calls store.

enum Activation { none, relu, silu, gelu, tanh_gelu };

template <Activation KIND>
__device__ float activated(float x) {
  if (KIND == relu) return fmaxf(x, 0);
  if (KIND == silu) return x / (1 + expf(-x));
  if (KIND == gelu) return 0.5f * x * (1 + erff(0.70710678f * x));
  if (KIND == tanh_gelu) return 0.5f * x * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
  return x;
}

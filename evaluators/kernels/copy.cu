// Copies pieces of memory that lie a stride apart on each side. All sizes are in bytes.

// Block (x, y) copies words of piece x, from the y-th group of them on.
template <typename Word>
__global__ void copy(char* target, size_t target_stride, const char* source, size_t source_stride,
                     size_t size_bytes) {
  auto* to = reinterpret_cast<Word*>(target + blockIdx.x * target_stride);
  auto* from = reinterpret_cast<const Word*>(source + blockIdx.x * source_stride);
  const size_t words = size_bytes / sizeof(Word);
#pragma unroll 1  // A thread seldom has a second word.
  for (size_t at = blockIdx.y * blockDim.x + threadIdx.x; at < words; at += gridDim.y * blockDim.x)
    to[at] = from[at];
}

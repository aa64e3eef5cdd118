#include "halves.cuh"

// Copies pieces of memory that lie a stride apart on each side, with a thread for each of the
// `words`. The other sizes are in bytes.
template <typename Word>
__global__ void copy(char* target, long long target_stride, const char* source,
                     long long source_stride, long long size_bytes, long long words) {
  if (thread_number() >= words) return;
  const long long at = thread_number() * sizeof(Word), piece = at / size_bytes;
  const long long offset = at - piece * size_bytes;
  *reinterpret_cast<Word*>(target + piece * target_stride + offset) =
      *reinterpret_cast<const Word*>(source + piece * source_stride + offset);
}

// What packed tokens need beside products, norms and attention. A thread takes one word.

#include "halves.cuh"

// The table's row for each index, plus `addend`, which may be null. As in ONNX, a negative index
// counts from the end. One that is outside the table takes the nearest row.
__global__ void look_up(const Halves* __restrict__ table, const int* __restrict__ indices,
                        const Halves* __restrict__ addend, Halves* __restrict__ out,
                        long long table_rows, long long width, long long words) {
  const long long at = thread_number();
  if (at >= words) return;
  long long row = indices[at / width];
  row += row < 0 ? table_rows : 0;
  row = row < 0 ? 0 : row < table_rows ? row : table_rows - 1;
  float values[8] = {};
  add(values, table[row * width + at % width]);
  if (addend) add(values, addend[at]);
  out[at] = to_halves(values);
}

// The sum of each row's real tokens.
__global__ void sum_rows(const Halves* __restrict__ x, const int* __restrict__ starts,
                         const int* __restrict__ lengths, const int* __restrict__ real,
                         Halves* __restrict__ out, long long width, long long words) {
  const long long at = thread_number(), row = at / width;
  if (at >= words) return;
  const int end = starts[row] + lengths[row];
  float sums[8] = {};
#pragma unroll 8
  for (int token = end - real[row]; token < end; ++token) add(sums, x[token * width + at % width]);
  out[at] = to_halves(sums);
}

// What cuDNN reads of each row: where it starts in Q, K, V and the result, in elements, and how
// many keys it has. A row that is all padding has its one position for a key, so it makes no NaN.
__global__ void find_offsets(const int* __restrict__ starts, const int* __restrict__ lengths,
                             const int* __restrict__ real, int* __restrict__ q, int* __restrict__ k,
                             int* __restrict__ v, int* __restrict__ out, int* __restrict__ keys,
                             long long q_stride, long long k_stride, long long v_stride,
                             long long out_stride, long long rows) {
  const long long row = thread_number();
  if (row > rows) return;
  const int start = row < rows ? starts[row] : starts[row - 1] + lengths[row - 1];
  const int hidden = row < rows && real[row] ? lengths[row] - real[row] : 0;
  q[row] = start * q_stride, out[row] = start * out_stride;
  k[row] = (start + hidden) * k_stride, v[row] = (start + hidden) * v_stride;
  if (row < rows) keys[row] = lengths[row] - hidden;
}

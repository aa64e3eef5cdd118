#include "halves.cuh"

// x * cos + rotate_half(x) * sin, over four axes. A thread takes a word from each half of a head.
// The result is dense. The others have a stride for each of the first three axes, which the two
// tables share. Sizes are in words.
__global__ void rotate(const Halves* __restrict__ x, const Halves* __restrict__ cosines,
                       const Halves* __restrict__ sines, Halves* __restrict__ out,
                       long long x0, long long x1, long long x2, long long table0,
                       long long table1, long long table2, long long size0, long long size1,
                       long long size2, long long half) {
  const long long head = thread_number() / half, column = thread_number() % half;
  const long long i = head / size2 / size1, j = head / size2 % size1, k = head % size2;
  if (i >= size0) return;
  const long long from = i * x0 + j * x1 + k * x2 + column;
  const long long angle = i * table0 + j * table1 + k * table2 + column;
  float values[2][8] = {};
  add(values[0], x[from]);
  add(values[1], x[from + half]);
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    float own[8] = {}, other[8] = {};
    add(own, cosines[angle + side * half]);
    add(other, sines[angle + side * half]);
    for (int n = 0; n < 8; ++n)
      own[n] = values[side][n] * own[n] + (side ? values[0][n] : -values[1][n]) * other[n];
    out[(2 * head + side) * half + column] = to_halves(own);
  }
}

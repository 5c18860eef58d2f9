// Reads and writes the rows of an array with one row in each thread.
#pragma once

#include "_common/vectors.h"
#include "_cuda/warp.h"

namespace jaxgs {

// A row of an array, aligned so that it moves in as few loads or stores as its size allows.
template <int kSize>
struct alignas(kSize % 4 == 0   ? 16
               : kSize % 2 == 0 ? 8
                                : 4) Row {
  Vector<kSize> vector;
};

template <int kSize>
__forceinline__ Vector<kSize> read_row(const float* array, Index row) {
  const Row<kSize> loaded = reinterpret_cast<const Row<kSize>*>(array)[row];
  return loaded.vector;
}

template <int kSize>
__forceinline__ void write_row(float* array, Index row, const Vector<kSize>& vector) {
  reinterpret_cast<Row<kSize>*>(array)[row] = {vector};
}

}  // namespace jaxgs

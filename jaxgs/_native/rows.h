// Reads and writes the rows of an array with one row in each lane.
#pragma once

#include <algorithm>

#include "_common/vectors.h"
#include "call.h"

namespace jaxgs {

// Vectors laid end to end hold rows of `kWidth` numbers, or else those rows' columns. This picks the lanes of vector
// `kTo` of one layout that lie in vector `kFrom` of the other. The first pick also takes those that lie in vector 0.
template <int kWidth, bool kToColumns, int kTo, int kFrom>
struct Regroup {
  static constexpr int lane(int i) {
    const int in_rows = kTo * kLanes + i;
    const int source = kToColumns ? i * kWidth + kTo : in_rows % kWidth * kLanes + in_rows / kWidth;
    if (source / kLanes == kFrom) return kLanes + source % kLanes;
    return kFrom == 1 ? source % kLanes : i;
  }
};

// Turns one of those layouts into the other. It takes kWidth · (kWidth − 1) shuffles, so it suits only short rows.
template <int kWidth, bool kToColumns, int kTo = 0, int kFrom = 1>
JAXGS_INLINE void regroup(const Vector<kWidth>& from, Vector<kWidth>& to) {
  if constexpr (kFrom == 1) to[kTo] = from[0];
  if constexpr (kFrom < kWidth) {
    to[kTo] = shuffle<Regroup<kWidth, kToColumns, kTo, kFrom>>(to[kTo], from[kFrom]);
    regroup<kWidth, kToColumns, kTo, kFrom + 1>(from, to);
  } else if constexpr (kTo + 1 < kWidth) {
    regroup<kWidth, kToColumns, kTo + 1>(from, to);
  }
}

// Up to `kLanes` consecutive rows. Lanes past the last read it again, and write nothing.
class Rows {
 public:
  Rows(Index first, Index end) : first_(first), count_(std::min<Index>(kLanes, end - first)) {}

  // As many rows, further on in the array.
  Rows later_by(Index rows) const { return {first_ + rows, first_ + rows + count_}; }

  JAXGS_INLINE Mask present() const {
    return by_lane<Ints>([](int lane) { return lane; }) < static_cast<std::int32_t>(count_);
  }

  JAXGS_INLINE void read(const float* array, Index width, Floats* columns) const {
    if (width == 3) return store(read<3>(array), columns);
    if (width < 4 || count_ < kLanes) return read_one_by_one(array, width, columns);
    read_by_fours(array + first_ * width, width, columns);
  }

  template <int kWidth>
  JAXGS_INLINE Vector<kWidth> read(const float* array) const {
    const float* rows = array + first_ * kWidth;
    Vector<kWidth> columns;
    if (count_ < kLanes) {
      Floats in_memory[kWidth];  // so that `columns` can stay in registers
      read_one_by_one(array, kWidth, in_memory);
      for (int c = 0; c < kWidth; ++c) columns[c] = in_memory[c];
    } else if constexpr (kWidth < 4) {
      Vector<kWidth> vectors;
      for (int i = 0; i < kWidth; ++i) vectors[i] = load(rows + Index{i} * kLanes);
      regroup<kWidth, true>(vectors, columns);
    } else {
      read_by_fours(rows, kWidth, columns.components);
    }
    return columns;
  }

  JAXGS_INLINE Mask read_flags(const bool* array) const {
    const bool* flags = array + first_;
    if (count_ == kLanes) return by_lane<Ints>([&](Index lane) { return -int{flags[lane]}; });
    return by_lane<Ints>([&](Index lane) { return -int{flags[std::min(lane, count_ - 1)]}; });
  }

  // Rows that are not `kept` become 0.
  JAXGS_INLINE void write(Mask kept, const Floats* columns, Index width, float* array) const {
    if (width == 3) return write(kept, Vector<3>{columns[0], columns[1], columns[2]}, array);
    if (width < 4 || count_ < kLanes) return write_one_by_one(kept, columns, width, array);
    write_by_fours(kept, columns, width, array + first_ * width);
  }

  template <int kWidth>
  JAXGS_INLINE void write(Mask kept, const Vector<kWidth>& columns, float* array) const {
    float* rows = array + first_ * kWidth;
    if (count_ < kLanes) {
      Floats in_memory[kWidth];
      for (int c = 0; c < kWidth; ++c) in_memory[c] = columns[c];
      write_one_by_one(kept, in_memory, kWidth, array);
    } else if constexpr (kWidth < 4) {
      Vector<kWidth> cleared, vectors;
      for (int c = 0; c < kWidth; ++c) cleared[c] = only(kept, columns[c]);
      regroup<kWidth, false>(cleared, vectors);
      for (int i = 0; i < kWidth; ++i) store(vectors[i], rows + Index{i} * kLanes);
    } else {
      write_by_fours(kept, columns.components, kWidth, rows);
    }
  }

  // Starts to fetch the rows that follow these. The processor does not foresee accesses that jump between long rows.
  JAXGS_INLINE void prefetch_next(const float* array, Index width) const {
    constexpr Index kLine = 16;  // floats in a cache line
    const float* next = array + (first_ + count_) * width;
    for (Index at = 0; at < kLanes * width; at += kLine) __builtin_prefetch(next + at);
  }

  void clear(Index width, float* array) const { std::fill_n(array + first_ * width, count_ * width, 0.0F); }

 private:
  __attribute__((noinline)) void read_one_by_one(const float* array, Index width, Floats* columns) const {
    for (Index c = 0; c < width; ++c) {
      columns[c] = by_lane([&](Index lane) { return array[(first_ + std::min(lane, count_ - 1)) * width + c]; });
    }
  }

  __attribute__((noinline)) void write_one_by_one(Mask kept, const Floats* columns, Index width, float* array) const {
    for (Index c = 0; c < width; ++c) {
      const Floats column = only(kept, columns[c]);
      for (int lane = 0; lane < count_; ++lane) array[(first_ + lane) * width + c] = column[lane];
    }
  }

  // The last four columns may overlap those before them.
  static JAXGS_INLINE void read_by_fours(const float* rows, Index width, Floats* columns) {
    for (Index next = 0; next < width; next += 4) {
      const Index c = std::min(next, width - 4);
      load_transposed(rows + c, width, columns + c);
    }
  }

  static JAXGS_INLINE void write_by_fours(Mask kept, const Floats* columns, Index width, float* rows) {
    for (Index next = 0; next < width; next += 4) {
      const Index c = std::min(next, width - 4);
      const Floats four[] = {only(kept, columns[c]), only(kept, columns[c + 1]), only(kept, columns[c + 2]),
                             only(kept, columns[c + 3])};
      store_transposed(four, rows + c, width);
    }
  }

  Index first_, count_;
};

}  // namespace jaxgs

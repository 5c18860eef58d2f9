// Reads and writes the rows of an array with one row in each lane.
#pragma once

#include <algorithm>
#include <type_traits>

#include "_common/vectors.h"
#include "call.h"

namespace jaxgs {

// Up to `kLanes` consecutive rows. Lanes past the last read it again, and write nothing.
class Rows {
 public:
  Rows(Index first, Index end) : first_(first), count_(std::min<Index>(kLanes, end - first)) {}

  // As many rows, further on in the array.
  Rows later_by(Index rows) const { return {first_ + rows, first_ + rows + count_}; }

  JAXGS_INLINE Mask present() const {
    return by_lane<Ints>([](int lane) { return lane; }) < static_cast<std::int32_t>(count_);
  }

  template <typename T>
  JAXGS_INLINE void read(const T* array, Index width, Floats* columns) const {
    const T* rows = array + first_ * width;
    Index c = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (; count_ == kLanes && c + 4 <= width; c += 4) load_transposed(rows + c, width, columns + c);
    }
    for (; c < width; ++c) {
      const auto element = [&](Index lane) { return static_cast<float>(rows[lane * width + c]); };
      columns[c] = count_ == kLanes ? by_lane(element)
                                    : by_lane([&](Index lane) { return element(std::min(lane, count_ - 1)); });
    }
  }
  template <int kWidth, typename T>
  JAXGS_INLINE Vector<kWidth> read(const T* array) const {
    Vector<kWidth> columns;
    read(array, kWidth, columns.components);
    return columns;
  }

  // Rows that are not `kept` become 0.
  JAXGS_INLINE void write(Mask kept, const Floats* columns, Index width, float* array) const {
    float* rows = array + first_ * width;
    Index c = 0;
    for (; count_ == kLanes && c + 4 <= width; c += 4) {
      const Floats four[] = {only(kept, columns[c]), only(kept, columns[c + 1]), only(kept, columns[c + 2]),
                             only(kept, columns[c + 3])};
      store_transposed(four, rows + c, width);
    }
    for (; c < width; ++c) {
      const Floats column = only(kept, columns[c]);
      if (count_ == kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) rows[lane * width + c] = column[lane];
      } else {
        for (int lane = 0; lane < count_; ++lane) rows[lane * width + c] = column[lane];
      }
    }
  }
  template <int kWidth>
  JAXGS_INLINE void write(Mask kept, const Vector<kWidth>& columns, float* array) const {
    write(kept, columns.components, kWidth, array);
  }

  void clear(Index width, float* array) const { std::fill_n(array + first_ * width, count_ * width, 0.0F); }

 private:
  Index first_, count_;
};

}  // namespace jaxgs

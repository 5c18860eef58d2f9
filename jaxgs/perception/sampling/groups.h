// Copies channels between XLA's arrays and the vectors that the sampling kernels work on.
#pragma once

#include <algorithm>

#include "_native/call.h"
#include "_native/simd.h"

namespace jaxgs::sampling {

// A group is a vector of neighbouring channels of one row: `Floats`, or a `Quad` if there are only a few.
template <typename Group>
constexpr Index kWidth = sizeof(Group) / sizeof(float);

// How a table or the sums lie in memory: as [batch, rows, channels], or as [batch, channels, rows].
struct Layout {
  bool channels_first;
  Index batch, rows, channels;

  Layout(const Call& call, const Index* shape)
      : channels_first(call.integer("channels_first") != 0),
        batch(shape[0]),
        rows(shape[channels_first ? 2 : 1]),
        channels(shape[channels_first ? 1 : 2]) {}

  Index row_stride() const { return channels_first ? 1 : channels; }
  Index channel_stride() const { return channels_first ? rows : 1; }
};

// One group of channels of `count` rows of an item, from row `first` on.
struct Span {
  Index item, group, first, count;
};

// The part of an array that a span covers. `Float` is `const float` for an array that is only read.
template <typename Group, typename Float>
class Part {
 public:
  Part(Float* array, const Layout& layout, Span span)
      : row_stride_(layout.row_stride()),
        channel_stride_(layout.channel_stride()),
        count_(span.count),
        used_(std::min(kWidth<Group>, layout.channels - span.group * kWidth<Group>)),
        transposed_(layout.channels_first ? count_ - count_ % kLanes : 0),
        start_(array + span.item * layout.rows * layout.channels + span.first * row_stride_ +
               span.group * kWidth<Group> * channel_stride_) {}

  // Lanes past the last channel become 0.
  JAXGS_INLINE void read(Group* groups) const {
    for (Index channel = 0; channel < kWidth<Group>; channel += 4) {
      for (Index row = 0; row < transposed_; row += kLanes) {
        Floats four[4];
        for (Index i = 0; i < 4; ++i) four[i] = channel + i < used_ ? load(at(row, channel + i)) : Floats{};
        store_transposed(four, reinterpret_cast<float*>(groups + row) + channel, kWidth<Group>);
      }
    }
    for (Index row = transposed_; row < count_; ++row) {
      if (is_whole_vector()) {
        groups[row] = load<Group>(at(row, 0));
      } else {
        groups[row] = Group{};
        for (Index channel = 0; channel < used_; ++channel) groups[row][channel] = *at(row, channel);
      }
    }
  }

  JAXGS_INLINE void write(const Group* groups) const {
    for (Index channel = 0; channel < used_; channel += 4) {
      for (Index row = 0; row < transposed_; row += kLanes) {
        Floats four[4];
        load_transposed(reinterpret_cast<const float*>(groups + row) + channel, kWidth<Group>, four);
        for (Index i = 0; i < 4; ++i) {
          if (channel + i < used_) store(four[i], at(row, channel + i));
        }
      }
    }
    for (Index row = transposed_; row < count_; ++row) {
      if (is_whole_vector()) {
        store(groups[row], at(row, 0));
      } else {
        for (Index channel = 0; channel < used_; ++channel) *at(row, channel) = groups[row][channel];
      }
    }
  }

 private:
  Float* at(Index row, Index channel) const { return start_ + row * row_stride_ + channel * channel_stride_; }
  bool is_whole_vector() const { return channel_stride_ == 1 && used_ == kWidth<Group>; }

  Index row_stride_, channel_stride_, count_;
  Index used_;        // the channels that exist
  Index transposed_;  // the rows that change their layout a vector at a time
  Float* start_;
};

template <typename Group>
void read(const float* array, const Layout& layout, Span span, Group* groups) {
  Part<Group, const float>(array, layout, span).read(groups);
}

template <typename Group>
void write(const Group* groups, const Layout& layout, Span span, float* array) {
  Part<Group, float>(array, layout, span).write(groups);
}

}  // namespace jaxgs::sampling

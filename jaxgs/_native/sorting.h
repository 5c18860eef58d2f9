// Stable counting and radix sorts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "parallel.h"
#include "scratch.h"
#include "simd.h"

namespace jaxgs {

inline int bit_length(std::uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

// An integer in the order of the floats, with −0 equal to +0 and every NaN just after +inf.
inline std::uint32_t depth_key(float depth) {
  constexpr std::uint32_t kSign = 0x80000000, kInfinite = 0x7F800000;
  const auto bits = bit_cast<std::uint32_t>(depth);
  const std::uint32_t magnitude = bits & ~kSign;
  if (magnitude > kInfinite) return kSign + kInfinite + 1;
  return bits >= kSign ? kSign - magnitude : kSign + magnitude;
}

// Sorts items by their 32-bit `key`, on one thread. Returns `items` or `spare`, whichever holds the result.
template <typename Item>
Item* radix_sort(Item* items, Item* spare, Index count) {
  constexpr Index kMaxInsertion = 24;
  constexpr int kMaxDigit = 11;  // bits; the counts of a digit stay in the L1 cache
  if (count <= kMaxInsertion) {
    for (Index i = 1; i < count; ++i) {
      const Item item = items[i];
      Index at = i;
      for (; at > 0 && items[at - 1].key > item.key; --at) items[at] = items[at - 1];
      items[at] = item;
    }
    return items;
  }
  std::uint32_t low = UINT32_MAX, high = 0;
  for (Index i = 0; i < count; ++i) low = std::min(low, items[i].key), high = std::max(high, items[i].key);
  const int bits = bit_length(high - low);
  if (bits == 0) return items;
  const auto digit = static_cast<int>(divide_up(bits, divide_up(bits, std::min(bit_length(count), kMaxDigit))));
  const std::uint32_t mask = (1U << digit) - 1;
  std::array<std::uint32_t, 1 << kMaxDigit> next;
  for (int shift = 0; shift < bits; shift += digit) {
    std::fill_n(next.begin(), mask + 1, 0);
    for (Index i = 0; i < count; ++i) ++next[(items[i].key - low) >> shift & mask];
    for (std::uint32_t value = 0, total = 0; value <= mask; ++value) total += std::exchange(next[value], total);
    for (Index i = 0; i < count; ++i) spare[next[(items[i].key - low) >> shift & mask]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

// Runs work(i) for i from 0 to count − 1. Large items start first, so that none is left to run alone at the end.
// Those of about one size keep their order, because neighbours share data.
void largest_first(const Call& call, Index count, const std::function<Index(Index)>& size,
                   const std::function<void(Index)>& work);

// A parallel counting sort. `source(part, emit)` calls emit(bin, item) for each item of one part of the input,
// alike each time it is run. A bin then holds its items in the order of the input. With a third argument that is
// false, `emit` drops the item, which is cheaper than a branch that is hard to predict.
class Bins {
 public:
  template <typename Source>
  Bins(const Call& call, Index parts, Index bins, const Source& source)
      : parts_(parts), bins_(bins), starts_((parts + 1) * bins) {
    parallel(call, parts, [&](Index part) {
      Index* counts = &starts_[(part + 1) * bins];
      std::fill_n(counts, bins, 0);
      source(part, [counts](Index bin, const auto& /*item*/, bool counts_in = true) { counts[bin] += counts_in; });
    });
    std::fill_n(starts_.data(), bins, 0);
    for (Index at = bins; at < (parts + 1) * bins; ++at) starts_[at] += starts_[at - bins];
    for (Index bin = 0; bin < bins; ++bin) total_ += starts_[parts * bins + bin], starts_[bin] = total_ - end(bin);
    for (Index part = 1; part <= parts; ++part) {
      for (Index bin = 0; bin < bins; ++bin) starts_[part * bins + bin] += starts_[bin];
    }
  }

  template <typename Source, typename Item>
  void fill(const Call& call, const Source& source, Item* items) const {
    parallel(call, parts_, [&](Index part) {
      const Scratch<Index> cursors(bins_);
      Index* next = cursors.data();
      std::copy_n(starts_.data() + part * bins_, bins_, next);
      Item spare;
      source(part, [next, items, &spare](Index bin, const Item& item, bool counts_in = true) {
        Item* const places[] = {&spare, items + next[bin]};
        *places[counts_in] = item;
        next[bin] += counts_in;
      });
    });
  }

  Index parts() const { return parts_; }
  Index total() const { return total_; }
  // Where the items that came from `part` and later parts begin in a bin.
  Index begin(Index bin, Index part = 0) const { return starts_[part * bins_ + bin]; }
  Index end(Index bin) const { return begin(bin, parts_); }
  Index size(Index bin) const { return end(bin) - begin(bin); }

  template <typename Work>
  void each(const Call& call, const Work& work) const {
    largest_first(call, bins_, [this](Index bin) { return size(bin); }, work);
  }

 private:
  Index parts_, bins_, total_ = 0;
  Scratch<Index> starts_;  // [parts + 1, bins]
};

// How many parts to cut `count` items into for `Bins`: enough for all threads, but few enough counters.
inline Index count_parts(Index count, Index bins) {
  return std::clamp<Index>(std::min(count / 4096, (Index{1} << 18) / std::max<Index>(bins, 1)), 1, 64);
}

}  // namespace jaxgs

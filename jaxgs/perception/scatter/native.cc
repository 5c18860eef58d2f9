// Numbers the distinct rows of `coors` in lexicographic order. The points are dealt into bins by the leading bits of
// their rows, and each bin is then sorted by one thread.
#include <algorithm>
#include <numeric>
#include <vector>

#include "_native/kernels.h"
#include "_native/sorting.h"

namespace jaxgs {
namespace {
namespace numbering {

constexpr Index kPointsPerBin = 512;  // on average; even a crowded bin is then sorted in the cache
constexpr Index kPointsPerTask = 1 << 14;
constexpr int kMaxBinBits = 10;

struct Point {
  std::uint32_t key;
  std::int32_t number;
};

// Neighbouring columns that fit in one 32-bit key. The cells of a usual grid need only one.
struct Key {
  Index begin, end;
  int bits;
};

class Rows {
 public:
  const Index count, columns;
  std::vector<Key> keys;  // the most significant first

  explicit Rows(Array<const std::int32_t> coors) : count(coors.shape[0]), columns(coors.shape[1]), coors_(coors.data) {
    for (Index column = 0; column < columns; ++column) {
      std::int32_t largest = 0;
      for (Index point = 0; point < count; ++point) largest = std::max(largest, row(point)[column]);
      const int width = widths_.emplace_back(bit_length(largest));
      if (keys.empty() || keys.back().bits + width > 32) keys.push_back({column, column, 0});
      keys.back().end = column + 1;
      keys.back().bits += width;
    }
  }

  const std::int32_t* row(Index point) const { return coors_ + point * columns; }

  bool is_kept(Index point) const { return std::accumulate(row(point), row(point) + columns, 0, std::bit_or<>()) >= 0; }

  std::uint32_t pack(Index point, const Key& key) const {
    std::uint32_t packed = 0;
    for (Index column = key.begin; column < key.end; ++column) packed = packed << widths_[column] | row(point)[column];
    return packed;
  }

  // For points that hold their first key.
  bool differ(Point a, Point b) const {
    if (keys.size() == 1) return a.key != b.key;
    return a.key != b.key || !std::equal(row(a.number), row(a.number) + columns, row(b.number));
  }

  // Writes the row of a point that holds its first key. The key spares a read that would miss the cache.
  void unpack(Point point, std::int32_t* to) const {
    for (Index column = keys[0].end; column < columns; ++column) to[column] = row(point.number)[column];
    for (Index column = keys[0].end - 1; column >= 0; --column) {
      to[column] = static_cast<std::int32_t>(point.key & ((1U << widths_[column]) - 1));
      point.key >>= widths_[column];
    }
  }

  // Sorts points stably by one key after another. They hold their first key before and after.
  void sort(Point* points, Index size) const {
    const Scratch<Point> spare(size);
    for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
      for (Index i = 0; keys.size() > 1 && i < size; ++i) points[i].key = pack(points[i].number, *key);
      if (radix_sort(points, spare.data(), size) != points) std::copy_n(spare.data(), size, points);
    }
  }

 private:
  const std::int32_t* coors_;
  std::vector<int> widths_;  // the bits that each column needs
};

void number(const Call& call) {
  const Rows rows(call.input<std::int32_t>("coors"));
  const auto coors = call.output<std::int32_t>("coors"), num_points = call.output<std::int32_t>("num_points");
  const auto point_to_voxel = call.output<std::int32_t>("point_to_voxel");

  const int bin_bits = std::min({bit_length(rows.count / kPointsPerBin), kMaxBinBits, rows.keys[0].bits});
  const Index bin_count = Index{1} << bin_bits, parts = count_parts(rows.count, bin_count);
  const Scratch<Point> unsorted(rows.count);  // a dropped point has the number −1
  parallel_ranges(call, rows.count, kPointsPerTask, [&](Index begin, Index end) {
    for (auto point = static_cast<std::int32_t>(begin); point < end; ++point) {
      unsorted[point] = {rows.pack(point, rows.keys[0]), rows.is_kept(point) ? point : -1};
    }
  });
  const auto source = [&, shift = rows.keys[0].bits - bin_bits](Index part, const auto& emit) {
    const Point* end = unsorted.data() + share(rows.count, part + 1, parts);
    for (const Point* point = unsorted.data() + share(rows.count, part, parts); point < end; ++point) {
      if (point->number >= 0) emit(Index{point->key} >> shift, *point);
    }
  };
  const Bins bins(call, parts, bin_count, source);
  const Scratch<Point> points(bins.total());
  bins.fill(call, source, points.data());

  const Scratch<std::int32_t> within_bin(bins.total());  // each sorted point's voxel, counted from its bin's first
  std::vector<Index> first_voxels(bin_count + 1);
  bins.each(call, [&](Index bin) {
    const Index begin = bins.begin(bin), end = bins.end(bin);
    if (begin == end) return;
    rows.sort(&points[begin], end - begin);
    std::int32_t voxel = within_bin[begin] = 0;
    for (Index at = begin + 1; at < end; ++at) within_bin[at] = voxel += rows.differ(points[at - 1], points[at]);
    first_voxels[bin + 1] = voxel + 1;
  });
  std::partial_sum(first_voxels.begin(), first_voxels.end(), first_voxels.begin());
  call.output<std::int32_t>("voxel_num")[0] = static_cast<std::int32_t>(first_voxels.back());

  // Calls visit(point, voxel) for those of a bin's points whose voxels are returned.
  const Index size = num_points.size;
  const auto each_point = [&](Index bin, const auto& visit) {
    const Index first = first_voxels[bin], end = bins.end(bin);
    for (Index at = bins.begin(bin); at < end && first + within_bin[at] < size; ++at) {
      visit(points[at], static_cast<std::int32_t>(first + within_bin[at]));
    }
  };
  // Neighbouring points lie in different bins, so threads would contend for `point_to_voxel`. One fills all of it.
  parallel(call, 2, [&](Index task) {
    if (task == 0) {
      std::fill_n(point_to_voxel.data, rows.count, -1);
      for (Index bin = 0; bin < bin_count; ++bin) {
        each_point(bin, [=](Point point, std::int32_t voxel) { point_to_voxel[point.number] = voxel; });
      }
      return;
    }
    std::fill(coors.data + std::min(size, first_voxels.back()) * rows.columns, coors.data + coors.size, -1);
    std::fill_n(num_points.data, size, 0);
    for (Index bin = 0; bin < bin_count; ++bin) {
      each_point(bin, [&](Point point, std::int32_t voxel) {
        ++num_points[voxel];
        rows.unpack(point, &coors[voxel * rows.columns]);
      });
    }
  });
}

}  // namespace numbering
}  // namespace

JAXGS_KERNEL(number_voxels) { numbering::number(call); }

}  // namespace jaxgs

// BEV pooling. The forward pass goes cell by cell and the backward pass pixel by pixel, so that each sum has one
// thread and stays in registers.
#include <algorithm>
#include <vector>

#include "kernels.h"
#include "sorting.h"

namespace jaxgs {
namespace {

constexpr Index kPatch = 64;  // cells that are turned from channels last to channels first together

// Consecutive points of one cell.
struct Run {
  std::int32_t begin, end, cell;
};

bool within(std::int32_t index, Index size) { return index >= 0 && index < size; }

// The inputs that both directions start with, and the grid [batch, channels, area].
class Pooling {
 public:
  Array<const float> depth;
  Array<const std::int32_t> ranks_depth, ranks_feat, ranks_bev;
  Index pixels, channels, vectors, area, cells, patches;

  Pooling(const Call& call, const Index* grid_shape)
      : depth(call.input<float>(0)),
        ranks_depth(call.input<std::int32_t>(2)),
        ranks_feat(call.input<std::int32_t>(3)),
        ranks_bev(call.input<std::int32_t>(4)),
        pixels(call.input<float>(1).shape[0]),
        channels(grid_shape[1]),
        vectors(divide_up(channels, kLanes)),
        area(grid_shape[2]),
        cells(grid_shape[0] * area),
        patches(grid_shape[0] * divide_up(area, kPatch)),
        feat_(call.input<float>(1).data),
        starts_(call.input<std::int32_t>(5)),
        lengths_(call.input<std::int32_t>(6)),
        by_intervals_(call.integer("intervals") != 0) {
    if (channels == width()) return;
    padded_ = Scratch<float>(pixels * width());
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      float* row = &padded_[pixel * width()];
      std::fill(std::copy_n(feat_ + pixel * channels, channels, row), row + width(), 0.0F);
    }
    feat_ = padded_.data();
  }

  // Rows of features are padded to whole vectors.
  Index width() const { return vectors * kLanes; }
  const float* feat(Index pixel) const { return feat_ + pixel * width(); }
  bool counts(Index point) const { return within(ranks_depth[point], depth.size) && within(ranks_feat[point], pixels); }

  Index sources() const { return by_intervals_ ? starts_.size : ranks_bev.size; }

  // Visits the runs that lie in the grid, of the intervals or else the points from `begin` to `end`.
  template <typename Visit>
  void each_run(Index begin, Index end, const Visit& visit) const {
    for (auto at = static_cast<std::int32_t>(begin); at < end;) {
      Run run{at, at + 1, -1};
      ++at;
      if (by_intervals_) {
        const std::int32_t start = starts_[run.begin], length = lengths_[run.begin];
        if (length <= 0 || !within(start, ranks_bev.size)) continue;
        run = {start, start + static_cast<std::int32_t>(std::min<Index>(length, ranks_bev.size - start)), -1};
      } else {
        while (at < end && ranks_bev[at] == ranks_bev[run.begin]) run.end = ++at;
      }
      run.cell = ranks_bev[run.begin];
      if (within(run.cell, cells)) visit(run);
    }
  }

  struct Patch {
    Index first, size, offset;  // its first cell, its number of cells, and where its first channel starts in the grid
  };
  Patch patch(Index number) const {
    const Index sample = number / divide_up(area, kPatch), first = number % divide_up(area, kPatch) * kPatch;
    return {sample * area + first, std::min(kPatch, area - first), sample * channels * area + first};
  }
  Index patch_of(std::int32_t cell) const {
    const auto size = static_cast<std::int32_t>(area);
    return cell / size * divide_up(area, kPatch) + cell % size / kPatch;
  }

 private:
  const float* feat_;
  Scratch<float> padded_;
  Array<const std::int32_t> starts_, lengths_;
  bool by_intervals_;
};

// Calls work(first, count) for groups of vectors that fit in the registers, with the count as a constant.
template <int kCount = 8, typename Work>
JAXGS_INLINE void each_group(Index first, Index vectors, const Work& work) {
  for (; first + kCount <= vectors; first += kCount) work(first, std::integral_constant<int, kCount>());
  if constexpr (kCount > 1) each_group<kCount / 2>(first, vectors, work);
}

// to[column, row] = from[row, column].
void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to, Index to_stride) {
  const Index whole_rows = rows - rows % kLanes, whole_columns = columns - columns % 4;
  for (Index column = 0; column < whole_columns; column += 4) {
    for (Index row = 0; row < whole_rows; row += kLanes) {
      Floats four[4];
      load_transposed(from + row * from_stride + column, from_stride, four);
      for (Index i = 0; i < 4; ++i) store(four[i], to + (column + i) * to_stride + row);
    }
  }
  for (Index column = 0; column < columns; ++column) {
    for (Index row = column < whole_columns ? whole_rows : 0; row < rows; ++row) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

void add_run(const Pooling& job, Run run, Floats* cell) {
  each_group(0, job.vectors, [&](Index first, auto count) {
    Floats sums[count];
    for (int i = 0; i < count; ++i) sums[i] = cell[first + i];
    for (Index point = run.begin; point < run.end; ++point) {
      if (!job.counts(point)) continue;
      const float weight = job.depth[job.ranks_depth[point]];
      const float* feat = job.feat(job.ranks_feat[point]) + first * kLanes;
      for (Index i = 0; i < count; ++i) sums[i] += weight * load(feat + i * kLanes);
    }
    for (int i = 0; i < count; ++i) cell[first + i] = sums[i];
  });
}

// A point, as its pixel lists it.
struct Sample {
  std::int32_t bin, cell;
  float product;  // of the pixel's features and the cell's cotangent
};

void pull_pixel(const Pooling& job, Index pixel, const Floats* of_cells, Sample* begin, Sample* end, Floats* of_feat) {
  each_group(0, job.vectors, [&](Index first, auto count) {
    const float* feat = job.feat(pixel) + first * kLanes;
    Floats sums[count] = {};
    for (Sample* sample = begin; sample < end; ++sample) {
      const float weight = job.depth[sample->bin];
      const Floats* of_cell = of_cells + sample->cell * job.vectors + first;
      Floats products[2] = {};
      for (Index i = 0; i < count; ++i) {
        sums[i] += weight * of_cell[i], products[i % 2] += of_cell[i] * load(feat + i * kLanes);
      }
      sample->product += sum_lanes(products[0] + products[1]);
    }
    for (int i = 0; i < count; ++i) of_feat[first + i] = sums[i];
  });
}

}  // namespace

void bev_pool_forward(const Call& call) {
  const auto grid = call.output<float>(0);
  const Pooling job(call, grid.shape);
  const Index parts = count_parts(job.sources() / 8, job.patches);
  const auto source = [&](Index part, const auto& emit) {
    job.each_run(share(job.sources(), part, parts), share(job.sources(), part + 1, parts),
                 [&](Run run) { emit(job.patch_of(run.cell), run); });
  };
  const Bins bins(call, parts, job.patches, source);
  const Scratch<Run> runs(bins.total());
  bins.fill(call, source, runs.data());
  bins.each(call, [&](Index number) {
    const auto [first, size, offset] = job.patch(number);
    const Scratch<Floats> sums(size * job.vectors);
    std::fill_n(sums.data(), size * job.vectors, Floats{});
    for (Index at = bins.begin(number); at < bins.end(number); ++at) {
      add_run(job, runs[at], &sums[(runs[at].cell - first) * job.vectors]);
    }
    transpose(reinterpret_cast<const float*>(sums.data()), job.width(), size, job.channels, &grid[offset], job.area);
  });
}

void bev_pool_backward(const Call& call) {
  const auto of_grid = call.input<float>(7);
  const auto of_depth = call.output<float>(0), of_feat = call.output<float>(1);
  const Pooling job(call, of_grid.shape);
  const Index points = job.ranks_bev.size;

  const Scratch<std::int32_t> cells(points);
  std::vector<std::uint8_t> used(job.patches);
  std::fill_n(cells.data(), points, -1);
  job.each_run(0, job.sources(), [&](Run run) {
    std::fill(cells.data() + run.begin, cells.data() + run.end, run.cell);
    used[job.patch_of(run.cell)] = 1;
  });

  const Scratch<Floats> of_cells(job.cells * job.vectors);
  parallel(call, job.patches, [&](Index number) {
    if (!used[number]) return;
    const auto [first, size, offset] = job.patch(number);
    Floats* rows = &of_cells[first * job.vectors];
    for (Index cell = 1; cell <= size; ++cell) rows[cell * job.vectors - 1] = Floats{};  // the padding
    transpose(&of_grid[offset], job.area, job.channels, size, reinterpret_cast<float*>(rows), job.width());
  });

  const Index parts = count_parts(points / 8, job.pixels);
  const auto source = [&](Index part, const auto& emit) {
    for (Index at = share(points, part, parts), end = share(points, part + 1, parts); at < end; ++at) {
      if (cells[at] >= 0 && job.counts(at)) emit(job.ranks_feat[at], Sample{job.ranks_depth[at], cells[at], 0});
    }
  };
  const Bins bins(call, parts, job.pixels, source);
  const Scratch<Sample> samples(bins.total());
  bins.fill(call, source, samples.data());
  parallel_ranges(call, job.pixels, 64, [&](Index begin, Index end) {
    const Scratch<Floats> row(job.vectors);
    for (Index pixel = begin; pixel < end; ++pixel) {
      pull_pixel(job, pixel, of_cells.data(), samples.data() + bins.begin(pixel), samples.data() + bins.end(pixel),
                 row.data());
      std::memcpy(&of_feat[pixel * job.channels], row.data(), job.channels * sizeof(float));
    }
  });

  // Points of different pixels may name one bin, so a single thread adds these.
  parallel_fill(call, of_depth, 0.0F);
  for (Index at = 0; at < bins.total(); ++at) of_depth[samples[at].bin] += samples[at].product;
}

}  // namespace jaxgs

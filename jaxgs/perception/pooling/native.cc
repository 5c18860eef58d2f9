// BEV pooling, a patch of cells at a time. Each sum belongs to one thread: forward that of its patch, and backward
// that of its pixel in one half of the grid.
#include <algorithm>

#include "_native/kernels.h"
#include "_native/sorting.h"
#include "_native/transpose.h"

namespace jaxgs {
namespace {

constexpr Index kPatch = 512;       // cells that are turned from channels last to channels first together
constexpr Index kPointsAhead = 96;  // about as many are summed while a depth comes from memory

// Consecutive points of one cell.
struct Run {
  std::int32_t begin, end, cell;
};

bool within(Index index, Index size) { return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size); }

// What the inner loops read. They take a copy, which the compiler can keep in registers.
struct Points {
  const float *depth, *feat;  // rows of features are padded to whole vectors
  const std::int32_t *ranks_depth, *ranks_feat;
  Index count, bins, pixels, vectors;

  // Calls visit(point, weight, pixel) for the points of a run whose bin exists and whose pixel is in a range.
  template <typename Visit>
  JAXGS_INLINE void each(Run run, Index begin, Index end, const Visit& visit) const {
    // A cell's depths lie far apart, but the next cells' points usually follow its own.
    const Index ahead = std::min(kPointsAhead, count - run.end);
    for (Index point = run.begin; point < run.end; ++point) {
      __builtin_prefetch(depth + ranks_depth[point + ahead]);
      const Index bin = ranks_depth[point], pixel = ranks_feat[point];
      if (within(pixel - begin, end - begin) && within(bin, bins)) visit(point, depth[bin], pixel);
    }
  }
};

// The inputs that both directions start with, and the grid [batch, channels, z, y, x].
class Pooling {
 public:
  Points points;
  Array<const std::int32_t> ranks_bev;
  Index channels, area, cells, patches;

  Pooling(const Call& call, const Index* grid_shape)
      : points{call.input<float>("depth").data,
               call.input<float>("feat").data,
               call.input<std::int32_t>("ranks_depth").data,
               call.input<std::int32_t>("ranks_feat").data,
               call.input<std::int32_t>("ranks_depth").size,
               call.input<float>("depth").size,
               call.input<float>("feat").shape[0],
               divide_up(grid_shape[1], kLanes)},
        ranks_bev(call.input<std::int32_t>("ranks_bev")),
        channels(grid_shape[1]),
        area(grid_shape[2] * grid_shape[3] * grid_shape[4]),
        cells(grid_shape[0] * area),
        patches(grid_shape[0] * divide_up(area, kPatch)),
        starts_(call.optional_input<std::int32_t>("starts")),
        lengths_(call.optional_input<std::int32_t>("lengths")),
        by_intervals_(call.integer("intervals") != 0) {
    if (channels == width()) return;
    padded_ = Scratch<float>(points.pixels * width());
    for (Index pixel = 0; pixel < points.pixels; ++pixel) {
      float* row = &padded_[pixel * width()];
      std::fill(std::copy_n(points.feat + pixel * channels, channels, row), row + width(), 0.0F);
    }
    points.feat = padded_.data();
  }

  Index width() const { return points.vectors * kLanes; }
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
    return cell < size ? cell / kPatch
                       : cell / size * divide_up(area, kPatch) + cell % size / kPatch;  // dividing is slow
  }

 private:
  Scratch<float> padded_;
  Array<const std::int32_t> starts_, lengths_;
  bool by_intervals_;
};

// Calls work(first, count) for groups of vectors that fit in the registers, with the count as a constant.
// Each group costs a pass over the points, so five vectors make a group too: 80 channels are usual.
template <int kCount = 8, typename Work>
JAXGS_INLINE void each_group(Index first, Index vectors, const Work& work) {
  for (; first + kCount <= vectors; first += kCount) work(first, std::integral_constant<int, kCount>());
  constexpr int kNext = kCount == 8 ? 5 : kCount == 5 ? 4 : kCount / 2;
  if constexpr (kNext > 0) each_group<kNext>(first, vectors, work);
}

// The runs of each patch.
struct Patches {
  Bins bins;
  Scratch<Run> runs;
};

Patches list_runs(const Call& call, const Pooling& job) {
  const Index parts = count_parts(job.sources(), job.patches);
  const auto source = [&](Index part, const auto& emit) {
    job.each_run(share(job.sources(), part, parts), share(job.sources(), part + 1, parts),
                 [&](Run run) { emit(job.patch_of(run.cell), run); });
  };
  Bins bins(call, parts, job.patches, source);
  Scratch<Run> runs(bins.total());
  bins.fill(call, source, runs.data());
  return {std::move(bins), std::move(runs)};
}

// Adds the points of some runs to the sums of their cells, which are numbered from `first_cell`.
void add_runs(const Points points, const Run* begin, const Run* end, Index first_cell, Floats* cells) {
  each_group(0, points.vectors, [=](Index first, auto count) {
    for (const Run* run = begin; run < end; ++run) {
      Floats* cell = cells + (run->cell - first_cell) * points.vectors + first;
      Floats sums[count] = {};
      points.each(*run, 0, points.pixels, [&](Index /*point*/, float weight, Index pixel) {
        const float* feat = points.feat + (pixel * points.vectors + first) * kLanes;
#pragma GCC unroll 8
        for (Index i = 0; i < decltype(count)::value; ++i) sums[i] += weight * load(feat + i * kLanes);
      });
#pragma GCC unroll 8
      for (Index i = 0; i < decltype(count)::value; ++i) cell[i] += sums[i];
    }
  });
}

// The pixels that one thread owns on the way back.
struct Owned {
  Index begin, end;
  Floats* d_feat;   // their gradients
  float* products;  // for every point, that of its pixel's features and its cell's cotangent
};

void backward_runs(const Points points, const Run* begin, const Run* end, Index first_cell, const Floats* d_cells,
                   const Owned owned) {
  each_group(0, points.vectors, [=](Index first, auto count) {
    for (const Run* run = begin; run < end; ++run) {
      Floats d_cell[count];  // a copy, which stays in registers
#pragma GCC unroll 8
      for (Index i = 0; i < decltype(count)::value; ++i)
        d_cell[i] = d_cells[(run->cell - first_cell) * points.vectors + first + i];
      points.each(*run, owned.begin, owned.end, [&](Index point, float weight, Index pixel) {
        const float* feat = points.feat + (pixel * points.vectors + first) * kLanes;
        Floats* d_feat = owned.d_feat + (pixel - owned.begin) * points.vectors + first;
        Floats product{};
#pragma GCC unroll 8
        for (Index i = 0; i < decltype(count)::value; ++i) {
          product += d_cell[i] * load(feat + i * kLanes);
          d_feat[i] += weight * d_cell[i];
        }
        owned.products[point] = (first > 0 ? owned.products[point] : 0) + sum_lanes(product);
      });
    }
  });
}

Index count_points(const Patches& patches, Index first, Index end) {
  Index count = 0;
  for (Index patch = first; patch < end; ++patch) {
    for (Index at = patches.bins.begin(patch); at < patches.bins.end(patch); ++at)
      count += patches.runs[at].end - patches.runs[at].begin;
  }
  return count;
}

// Points of different pixels may name one bin, so a single thread adds these.
void add_depth_gradients(const Points points, const Patches& patches, const float* products, Array<float> d_depth) {
  std::fill_n(d_depth.data, d_depth.size, 0.0F);
  for (Index at = 0; at < patches.bins.total(); ++at) {
    points.each(patches.runs[at], 0, points.pixels,
                [&](Index point, float, Index) { d_depth[points.ranks_depth[point]] += products[point]; });
  }
}

}  // namespace

JAXGS_KERNEL(bev_pool_forward) {
  const auto grid = call.output<float>("grid");
  const Pooling job(call, grid.shape);
  const Patches patches = list_runs(call, job);
  patches.bins.each(call, [&](Index number) {
    const auto [first, size, offset] = job.patch(number);
    const Run* runs = patches.runs.data() + patches.bins.begin(number);
    const Scratch<Floats> sums(size * job.points.vectors);
    std::fill_n(sums.data(), size * job.points.vectors, Floats{});
    add_runs(job.points, runs, runs + patches.bins.size(number), first, sums.data());
    transpose(reinterpret_cast<const float*>(sums.data()), job.width(), size, job.channels, &grid[offset], job.area);
  });
}

JAXGS_KERNEL(bev_pool_backward) {
  const auto d_grid = call.input<float>("d_grid");
  const auto d_depth = call.output<float>("d_depth"), d_feat = call.output<float>("d_feat");
  const Pooling job(call, d_grid.shape);
  const Patches patches = list_runs(call, job);
  const Index pixels = job.points.pixels, vectors = job.points.vectors;

  // Each half of the points has its own sums, whatever the number of threads, so that they always round alike.
  Index middle = 0;
  for (Index seen = 0, all = count_points(patches, 0, job.patches); 2 * seen < all; ++middle)
    seen += count_points(patches, middle, middle + 1);
  const Index bounds[3] = {0, middle, job.patches};
  // Further threads share a half's pixels. Each reads all of that half, so more than a few would not help.
  const Index shares = std::clamp<Index>(call.threads / 2, 1, 8);
  const Scratch<float> products(job.ranks_bev.size);
  const Scratch<Floats> sums(2 * pixels * vectors);
  parallel(call, 2 * shares, [&](Index task) {
    const Index half = task % 2, begin = share(pixels, task / 2, shares), end = share(pixels, task / 2 + 1, shares);
    const Owned owned{begin, end, &sums[(half * pixels + begin) * vectors], products.data()};
    const Scratch<Floats> d_cells(kPatch * vectors);
    std::fill_n(owned.d_feat, (end - begin) * vectors, Floats{});
    if (job.channels < job.width()) std::fill_n(d_cells.data(), kPatch * vectors, Floats{});
    for (Index number = bounds[half]; number < bounds[half + 1]; ++number) {
      if (patches.bins.size(number) == 0) continue;
      const auto [first, size, offset] = job.patch(number);
      const Run* runs = patches.runs.data() + patches.bins.begin(number);
      transpose(&d_grid[offset], job.area, job.channels, size, reinterpret_cast<float*>(d_cells.data()), job.width());
      backward_runs(job.points, runs, runs + patches.bins.size(number), first, d_cells.data(), owned);
    }
  });

  parallel(call, 2, [&](Index task) {
    if (task == 0) return add_depth_gradients(job.points, patches, products.data(), d_depth);
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      const auto *one = reinterpret_cast<const float*>(&sums[pixel * vectors]), *other = one + pixels * job.width();
      for (Index c = 0; c < job.channels; ++c) d_feat[pixel * job.channels + c] = one[c] + other[c];
    }
  });
}

}  // namespace jaxgs

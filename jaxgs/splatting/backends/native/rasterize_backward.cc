// Walks each tile's list back to front. Every (tile, primitive) pair gets sums of its own, and these are then added
// in the order of the tiles, so no gradient depends on the threads.
#include <algorithm>
#include <optional>
#include <vector>

#include "_native/kernels.h"
#include "walk.h"

namespace jaxgs {
namespace {

constexpr std::int32_t kUnused = -1;  // in place of the rank of a pair that reached no pixel, and so has no sums

struct Backward {
  Walk walk;
  float near;
  std::vector<Column<const float>> d_image;
  // The floats of `DepthCotangents`: none if the loss ignores depth, and only the first two if there is no median.
  std::vector<Column<const float>> d_statistics;
  Column<const float> transmittance, d_transmittance;  // the second is null if it is all 0
  const std::int32_t *taken, *at_median;               // [tiles, blocks, lanes]
  Features<const float> features;
  float *d_splats, *d_depths, *absolute, *d_features;  // each is null unless it is wanted
  std::vector<Column<float>> d_values;                 // of the first channels
  std::vector<Column<float>> d_rays;                   // the planes, if they are wanted

  Index channels() const { return static_cast<Index>(d_image.size()); }
  Index summed_channels() const { return static_cast<Index>(d_values.size()); }
  Index summed_features() const { return d_features == nullptr ? 0 : features.channels; }
};

// A part of the lists, with the sums of each pair.
struct Pairs {
  std::int32_t* ranks;
  Quad* sums;
  float* feature_sums;
  Index count;
};

// Where a tile's pixels stand between two passes.
struct PixelState {
  bool begun;
  Floats transmittance[kBlocks], behind[kBlocks];
};

// `state` is null if there is only one pass.
template <int kChannels>
void read_pixels(const Backward& job, const Tile& tile, const PixelState* state, const Canvas<kChannels>& canvas) {
  const bool resumed = state != nullptr && state->begun;
  for (Index c = 0; c < canvas.channels(); ++c) tile.read(job.d_image[c], canvas[0].channel(c), canvas.stride());
  for (unsigned block = 0; block < kBlocks; ++block) {
    Pixels& pixels = canvas[block];
    pixels.taken = load<Ints>(job.taken + tile.offset(block));
    pixels.transmittance = resumed ? state->transmittance[block] : Floats{};
    pixels.behind = resumed ? state->behind[block] : Floats{};
  }
  if (resumed) return;
  tile.read(job.transmittance, canvas[0].transmittance, canvas.stride());
  if (job.d_transmittance.first != nullptr) tile.read(job.d_transmittance, canvas[0].behind, canvas.stride());
}

void read_depth_cotangents(const Backward& job, const Tile& tile, DepthCotangents<Ints>* depths) {
  Floats* const cotangents[] = {&depths->mean, &depths->by_mean, &depths->d_spread, &depths->d_median};
  std::fill_n(depths, kBlocks, DepthCotangents<Ints>{});
  for (std::size_t i = 0; i < job.d_statistics.size(); ++i) {
    tile.read(job.d_statistics[i], *cotangents[i], kVectorsIn<DepthCotangents<Ints>>);
  }
  for (unsigned block = 0; block < kBlocks && job.d_statistics.size() > 2; ++block) {
    depths[block].at_median = load<Ints>(job.at_median + tile.offset(block));
  }
}

template <typename Layer, Summed kSummed>
void backward_tile(const Backward& job, Index number, PixelState* state, const Pairs& pairs) {
  const Thresholds thresholds = job.walk.thresholds;
  const float near = job.near;
  const Tile tile(job.walk.screen, number);
  const Canvas<Layer::kChannels> canvas(kBlocks, job.channels());
  read_pixels(job, tile, state, canvas);
  const bool uses_depth = Layer::kHasDepth && !job.d_statistics.empty();
  DepthCotangents<Ints> depths[Layer::kHasDepth ? kBlocks : 1];
  if (uses_depth) read_depth_cotangents(job, tile, depths);

  const bool has_features = Layer::kChannels == kAnyChannels && job.features;
  std::optional<Steps> steps;
  if (has_features) steps.emplace(pairs.count);
  std::fill_n(pairs.feature_sums, pairs.count * job.summed_features(), 0.0F);

  const RaysFor<Layer> rays(tile, job.walk.rays);
  // Each pass adds to what the one before it wrote.
  std::optional<TileRays> d_rays;
  const bool turns = Layer::kHasDepth && kSummed == Summed::kAbsolute && !job.d_rays.empty();
  if (turns) d_rays.emplace(tile, job.d_rays, true);

  Layer layer(canvas.channels());
  Seen<Layer> seen;
  Sums<Layer, kSummed> sums(job.summed_channels());
  const Index quads = sums.quads(job.summed_channels());
  const auto taken = [&](unsigned block) { return canvas[block].taken; };
  // With features, the list is cut into stretches whose steps fit in `steps`.
  const Index stretch = has_features ? Steps::kMost : pairs.count;
  for (Index end = pairs.count; end > 0; end -= stretch) {
    const Index begin = std::max<Index>(end - stretch, 0);
    std::int32_t* const ranks = pairs.ranks + begin;
    Quad* const pair_sums = pairs.sums + begin * quads;
    if (has_features && kSummed != Summed::kValues) {
      job.walk.back_to_front(tile, ranks, end - begin, taken, [&](Index entry, Bits blocks) {
        const std::int32_t id = job.walk.ranked[ranks[entry]].id;
        if (blocks != 0) prefetch(job.features.values + id * job.features.channels, job.features.channels);
        each_bit(blocks, [&](unsigned block) { steps->add(block, id); });
      });
      find_d_weights(job.features, tile, *steps);
      steps->clear();
    }
    job.walk.back_to_front(tile, ranks, end - begin, taken, [&](Index entry, Bits blocks) JAXGS_LAMBDA {
      if (blocks == 0) return void(ranks[entry] = kUnused);
      layer.read(job.walk.table.layer(ranks[entry]));
      const Ints rank = all(ranks[entry]);
      seen.find(thresholds, near, rays, layer, blocks);
      sums.clear();
      int hits = 0;
      each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
        // The step holds the features' share of the weight's cotangent, and then takes the weight.
        Floats* const step = has_features ? &steps->add(block, static_cast<std::int32_t>(begin + entry)) : nullptr;
        Ray d_ray{};
        const Floats weight =
            sums.unblend(layer, rays[block], seen.hit(hits++), seen.alphas[block], rank, canvas[block],
                         uses_depth ? &depths[block] : nullptr, step, turns ? &d_ray : nullptr);
        if (turns) d_rays->add(block, kLn2, d_ray);
        if (has_features) *step = weight;
      });
      sums.write(pair_sums + entry * quads);
    });
    if (!has_features) continue;
    if (job.d_features != nullptr) sum_d_features(job.features, tile, *steps, pairs.feature_sums);
    steps->clear();
  }

  if (turns) d_rays->write(tile, job.d_rays);
  if (state == nullptr) return;
  state->begun = true;
  for (unsigned block = 0; block < kBlocks; ++block) {
    state->transmittance[block] = canvas[block].transmittance;
    state->behind[block] = canvas[block].behind;
  }
}

// Turns the sums of a rank into the gradients of its columns.
template <typename Layer>
void write_gradients(const Backward& job, Index rank, const float* sums) {
  constexpr int kColumns = Layer::kColumns;
  const Index id = job.walk.ranked[rank].id;
  Vector<kColumns + 1> terms{};
  for (int column = 0; column < kColumns; ++column) terms[column] = all(sums[column]);
  if constexpr (Layer::kHasDepth) terms[kColumns] = all(sums[kColumns]);
  const Vector<kColumns + 1> gradient = Layer::shape_in(job.walk.table.layer(rank)).gradient(terms);
  for (int column = 0; column < kColumns; ++column) job.d_splats[id * kColumns + column] = kLn2 * gradient[column][0];
  if constexpr (Layer::kHasDepth) job.d_depths[id] = kLn2 * gradient[kColumns][0];
  if (job.absolute == nullptr) return;
  for (int i = 0; i < Layer::kPosition; ++i)
    job.absolute[Layer::kPosition * id + i] = kLn2 * sums[Layer::kFirstValue + i];
}

// How one kind of layer goes back.
struct Method {
  decltype(&backward_tile<Layer<Splat, false, 3>, Summed::kValues>) backward_tile;
  decltype(&write_gradients<Layer<Splat, false, 3>>) write_gradients;  // null if only the values have sums
  Index columns, position, first_value, quads;                         // the last two lay out a pair's sums
};

template <typename Layer, Summed kSummed>
Method method_for(const Backward& job) {
  using Own = Sums<Layer, kSummed>;
  return {backward_tile<Layer, kSummed>,
          kSummed == Summed::kValues ? nullptr : write_gradients<Layer>,
          Layer::kColumns,
          Layer::kPosition,
          Own::kOwn,
          Own::quads(job.summed_channels())};
}

// Adds up the pairs' sums in the order of the tiles, and writes the gradients of each rank that has any.
void add_up_pairs(const Call& call, const Backward& job, const Method& method, const Lists& lists, const Pairs& pairs) {
  constexpr Index kUsualQuads = 3;  // of a Gaussian with its colour; as a constant it spares the inner loop
  const Index quads = method.quads, features = job.summed_features();
  parallel(call, lists.bins.parts(), [&](Index part) {
    const auto [first, last] = lists.part(part);
    const Scratch<Quad> totals((last - first) * quads);
    std::vector<std::uint8_t> used(last - first);
    std::fill_n(totals.data(), (last - first) * quads, Quad{});
    const Index tiles = job.walk.screen.tiles();
    for (Index tile = 0; tile < tiles; ++tile) {
      // Each tile's run is too short for the processor to fetch ahead by itself.
      const Index next = std::min(tile + 2, tiles - 1), soon = lists.bins.begin(next, part);
      __builtin_prefetch(pairs.ranks + soon);
      prefetch(reinterpret_cast<const float*>(pairs.sums + soon * quads),
               4 * quads * std::min<Index>(lists.bins.begin(next, part + 1) - soon, 32));
      for (Index at = lists.bins.begin(tile, part), end = lists.bins.begin(tile, part + 1); at < end; ++at) {
        if (pairs.ranks[at] == kUnused) continue;
        const Index row = pairs.ranks[at] - first;
        used[row] = 1;
        const auto add = [&](Index count) JAXGS_LAMBDA {
          for (Index q = 0; q < count; ++q) totals[row * count + q] += pairs.sums[at * count + q];
        };
        quads == kUsualQuads ? add(kUsualQuads) : add(quads);
        if (features == 0) continue;
        if (const std::int32_t later = pairs.ranks[std::min(at + 2, end - 1)]; later != kUnused) {
          prefetch(job.d_features + job.walk.ranked[later].id * features, features);
        }
        float* const total = job.d_features + job.walk.ranked[first + row].id * features;
        for (Index c = 0; c < features; ++c) total[c] += pairs.feature_sums[at * features + c];
      }
    }
    for (Index rank = first; rank < last; ++rank) {
      if (!used[rank - first]) continue;
      const auto* sums = reinterpret_cast<const float*>(&totals[(rank - first) * quads]);
      const Index id = job.walk.ranked[rank].id, later = job.walk.ranked[std::min(rank + 16, last - 1)].id;
      if (!job.d_values.empty()) __builtin_prefetch(&job.d_values[0][later]);
      for (Index c = 0; c < job.summed_channels(); ++c) job.d_values[c][id] = sums[method.first_value + c];
      if (method.write_gradients == nullptr) continue;
      __builtin_prefetch(job.d_splats + later * method.columns);
      if (job.absolute != nullptr) __builtin_prefetch(job.absolute + method.position * later);
      method.write_gradients(job, rank, sums);
    }
  });
}

}  // namespace

JAXGS_KERNEL(rasterize_backward) {
  const Screen screen(call.input<float>("transmittance").shape[1], call.input<float>("transmittance").shape[0]);
  const std::int32_t* taken = call.input<std::int32_t>("taken").data;

  // Nothing behind the last primitive that a tile took is listed.
  const Index tiles = screen.tiles();
  std::vector<std::int32_t> limits(tiles);
  parallel_ranges(call, tiles, 256, [&](Index begin, Index end) {
    for (Index tile = begin; tile < end; ++tile) {
      std::int32_t limit = 0;
      for (Index i = 0; i < Index{kBlocks} * kLanes; ++i) limit = std::max(limit, taken[tile * kBlocks * kLanes + i]);
      limits[tile] = limit;
    }
  });
  const auto* ranked = reinterpret_cast<const Visible*>(call.input<std::int32_t>("ranked").data);
  const Index count = std::min(call.input<std::int32_t>("visible")[0], *std::max_element(limits.begin(), limits.end()));

  const Backward job{Walk(call, screen, ranked, count),
                     static_cast<float>(call.number("near")),
                     columns_of<const float>(call.inputs, "d_images", 2),
                     columns_of<const float>(call.inputs, "d_statistics", 2),
                     {call.input<float>("transmittance").data, 1},
                     {call.optional_input<float>("d_transmittance").data, 1},
                     taken,
                     call.input<std::int32_t>("at_median").data,
                     features_of(call, call.optional_input<float>("d_feature_image").data),
                     call.optional_output<float>("d_splats").data,
                     call.optional_output<float>("d_depths").data,
                     call.optional_output<float>("absolute").data,
                     call.optional_output<float>("d_features").data,
                     columns_of<float>(call.outputs, "d_values", 1),
                     planes_of<float>(call.outputs, "d_rays")};
  for (const Buffer& output : call.outputs) parallel_fill(call, output.as<float>(), 0.0F);

  Method method{};
  with_layer(call, job.features ? kAnyChannels : job.channels(), [&](auto* layer) {
    using Layer = std::remove_pointer_t<decltype(layer)>;
    // To keep the build short, surfaces have all versions only for colours alone.
    constexpr bool kIsRare = Layer::kHasDepth && Layer::kChannels != 3;
    using ForValues = std::conditional_t<kIsRare, typename Layer::WithAnyChannels, Layer>;
    constexpr Summed kColumns = kIsRare ? Summed::kAbsolute : Summed::kColumns;
    method = job.d_splats == nullptr                         ? method_for<ForValues, Summed::kValues>(job)
             : job.absolute == nullptr && job.d_rays.empty() ? method_for<Layer, kColumns>(job)
                                                             : method_for<Layer, Summed::kAbsolute>(job);
  });

  const Walk& walk = job.walk;
  std::vector<Pass> passes;
  for (Index begin = 0; begin < count; begin = passes.back().end) {
    passes.push_back(pass_from(walk.thresholds, walk.table, ranked, begin, count, call.integer("capacity")));
  }

  const bool several = passes.size() > 1;
  const Scratch<PixelState> states(several ? tiles : 0);
  for (Index tile = 0; several && tile < tiles; ++tile) states[tile].begun = false;
  for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) {
    const Lists lists = list_pass(call, screen, walk.thresholds, walk.table, ranked, *pass, limits.data());
    const Scratch<Quad> sums(lists.bins.total() * method.quads);
    const Scratch<float> feature_sums(lists.bins.total() * job.summed_features());
    const auto pairs = [&](Index begin, Index size) {
      return Pairs{&lists.ranks[begin], &sums[begin * method.quads], &feature_sums[begin * job.summed_features()],
                   size};
    };
    lists.bins.each(call, [&](Index tile) {
      const Index size = lists.bins.size(tile);
      if (size > 0)
        method.backward_tile(job, tile, several ? &states[tile] : nullptr, pairs(lists.bins.begin(tile), size));
    });
    add_up_pairs(call, job, method, lists, pairs(0, lists.bins.total()));
  }
}

}  // namespace jaxgs

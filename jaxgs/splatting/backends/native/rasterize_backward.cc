// Walks each tile's list back to front. Every (tile, primitive) pair gets sums of its own, and these are then added
// in the order of the tiles, so no gradient depends on the threads.
#include <algorithm>
#include <vector>

#include "_native/kernels.h"
#include "walk.h"

namespace jaxgs {
namespace {

struct Backward {
  Walk walk;
  float near;
  std::vector<Column<const float>> d_image;
  std::vector<Column<const float>> d_statistics;  // the floats of `DepthCotangents`, or none if the loss ignores depth
  Column<const float> transmittance, d_transmittance;  // the second is null if it is all 0
  const std::int32_t *taken, *at_median;               // [tiles, blocks, lanes]
  float *d_splats, *d_depths;
  Array<float> absolute;  // empty unless it is wanted
  std::vector<Column<float>> d_values;

  Index channels() const { return static_cast<Index>(d_image.size()); }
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
  for (int i = 0; i < 4; ++i) tile.read(job.d_statistics[i], *cotangents[i], kVectorsIn<DepthCotangents<Ints>>);
  for (unsigned block = 0; block < kBlocks; ++block) {
    depths[block].at_median = load<Ints>(job.at_median + tile.offset(block));
  }
}

template <typename Layer, bool kAbsolute>
void backward_tile(const Backward& job, Index number, PixelState* state, std::int32_t* ranks, Index length,
                   Quad* pair_sums) {
  const Thresholds thresholds = job.walk.thresholds;
  const float near = job.near;
  const Tile tile(job.walk.screen, number);
  const Canvas<Layer::kChannels> canvas(kBlocks, job.channels());
  read_pixels(job, tile, state, canvas);
  const bool uses_depth = Layer::kHasDepth && !job.d_statistics.empty();
  DepthCotangents<Ints> depths[Layer::kHasDepth ? kBlocks : 1];
  if (uses_depth) read_depth_cotangents(job, tile, depths);

  Layer layer(canvas.channels());
  Sums<Layer, kAbsolute> sums(canvas.channels());
  const auto taken = [&](unsigned block) { return canvas[block].taken; };
  job.walk.back_to_front(tile, ranks, length, taken, [&](Index entry, Bits blocks) JAXGS_LAMBDA {
    layer.read(job.walk.table.row(ranks[entry]));
    const Ints rank = all(ranks[entry]);
    sums.clear();
    each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
      const Floats dx = tile.x(block) - layer.shape.x, dy = tile.y(block) - layer.shape.y;
      const auto hit = layer.shape.hit(dx, dy, layer.depth, near);
      sums.unblend(thresholds, layer, dx, dy, hit, rank, canvas[block], uses_depth ? &depths[block] : nullptr);
    });
    sums.write(pair_sums + entry * Layer::sum_quads(canvas.channels()));
  });

  if (state == nullptr) return;
  state->begun = true;
  for (unsigned block = 0; block < kBlocks; ++block) {
    state->transmittance[block] = canvas[block].transmittance;
    state->behind[block] = canvas[block].behind;
  }
}

// Turns the sums of a rank into its gradients.
template <typename Layer>
void write_gradients(const Backward& job, Index rank, const float* sums) {
  constexpr int kColumns = Layer::kColumns;
  const Index id = job.walk.ranked[rank].id;
  Vector<kColumns + 1> terms{};
  for (int column = 0; column < kColumns; ++column) terms[column] = all(sums[column]);
  if constexpr (Layer::kHasDepth) terms[kColumns] = all(sums[Layer::kDepthSum]);
  const Vector<kColumns + 1> gradient = Layer::shape_in(job.walk.table.row(rank)).gradient(terms);
  for (int column = 0; column < kColumns; ++column) job.d_splats[id * kColumns + column] = kLn2 * gradient[column][0];
  if constexpr (Layer::kHasDepth) job.d_depths[id] = kLn2 * gradient[kColumns][0];
  if (job.absolute.size > 0) std::copy_n(sums + Layer::kAbsoluteSums, 2, &job.absolute[2 * id]);
  for (Index c = 0; c < job.channels(); ++c) job.d_values[c][id] = sums[Layer::kValueSums + c];
}

// Adds up the pairs' sums in the order of the tiles, and writes the gradients of each rank that has any.
template <typename Layer>
void add_up_pairs(const Call& call, const Backward& job, const Lists& lists, const Quad* pair_sums) {
  const Index quads = Layer::sum_quads(job.channels());
  parallel(call, lists.bins.parts(), [&](Index part) {
    const auto [first, last] = lists.part(part);
    const Scratch<Quad> totals((last - first) * quads);
    std::vector<std::uint8_t> used(last - first);
    std::fill_n(totals.data(), (last - first) * quads, Quad{});
    for (Index tile = 0; tile < job.walk.screen.tiles(); ++tile) {
      for (Index at = lists.bins.begin(tile, part), end = lists.bins.begin(tile, part + 1); at < end; ++at) {
        if (lists.ranks[at] == kUnused) continue;
        const Index row = lists.ranks[at] - first;
        used[row] = 1;
        for (Index q = 0; q < quads; ++q) totals[row * quads + q] += pair_sums[at * quads + q];
      }
    }
    for (Index rank = first; rank < last; ++rank) {
      if (!used[rank - first]) continue;
      __builtin_prefetch(job.d_splats + Index{job.walk.ranked[std::min(rank + 16, last - 1)].id} * Layer::kColumns);
      write_gradients<Layer>(job, rank, reinterpret_cast<const float*>(&totals[(rank - first) * quads]));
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
                     call.output<float>("d_splats").data,
                     call.output<float>("d_depths").data,
                     call.output<float>("absolute"),
                     columns_of<float>(call.outputs, "d_values", 1)};
  for (const Buffer& output : call.outputs) parallel_fill(call, output.as<float>(), 0.0F);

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
    with_layer(call, job.channels(), [&](auto* layer) {
      using Layer = std::remove_pointer_t<decltype(layer)>;
      const Index quads = Layer::sum_quads(job.channels());
      const Scratch<Quad> pair_sums(lists.bins.total() * quads);
      const auto run = job.absolute.size > 0 ? backward_tile<Layer, true> : backward_tile<Layer, false>;
      lists.bins.each(call, [&](Index tile) {
        const Index begin = lists.bins.begin(tile), size = lists.bins.size(tile);
        if (size == 0) return;
        run(job, tile, several ? &states[tile] : nullptr, &lists.ranks[begin], size, &pair_sums[begin * quads]);
      });
      add_up_pairs<Layer>(call, job, lists, pair_sums.data());
    });
  }
}

}  // namespace jaxgs

// Sorts, bins and composites primitives, a pass at a time, until they run out or every pixel is opaque.
#include <optional>
#include <vector>

#include "_native/kernels.h"
#include "walk.h"

namespace jaxgs {
namespace {

struct Forward {
  Walk walk;
  float near;
  std::vector<Column<float>> images;
  std::vector<Column<float>> statistics;  // of depth: the mean, the spread and the median, or none
  Column<float> alpha, transmittance;
  std::int32_t *taken, *at_median;  // [tiles, blocks, lanes]
  Features<float> features;
};

// Writes a tile's pixels to the outputs, or reads them back for another pass. `depths` is null for plain Gaussians.
template <int kChannels>
void transfer(const Forward& job, const Tile& tile, bool writes, const Canvas<kChannels>& canvas,
              DepthStatistics<Ints>* depths) {
  const auto image = [&](Column<float> column, Floats& first, Index stride) {
    writes ? tile.write(column, first, stride) : tile.read(column, first, stride);
  };
  const auto integers = [&](std::int32_t* array, unsigned block, Ints& vector) {
    writes ? store(vector, array + tile.offset(block)) : void(vector = load<Ints>(array + tile.offset(block)));
  };
  image(job.alpha, canvas[0].alpha, canvas.stride());
  image(job.transmittance, canvas[0].transmittance, canvas.stride());
  for (Index c = 0; c < canvas.channels(); ++c) image(job.images[c], canvas[0].channel(c), canvas.stride());
  for (unsigned block = 0; block < kBlocks; ++block) integers(job.taken, block, canvas[block].taken);
  if (depths == nullptr) return;
  Floats* const statistics[] = {&depths->mean, &depths->spread, &depths->median};
  for (int i = 0; i < 3; ++i) image(job.statistics[i], *statistics[i], kVectorsIn<DepthStatistics<Ints>>);
  for (unsigned block = 0; block < kBlocks; ++block) integers(job.at_median, block, depths[block].at_median);
}

// Returns whether any pixel of the tile is still open to later passes.
template <typename Layer>
bool draw_tile(const Forward& job, Index number, bool fresh, const std::int32_t* ranks, Index length) {
  const Thresholds thresholds = job.walk.thresholds;
  const float near = job.near;
  const Tile tile(job.walk.screen, number);
  const Canvas<Layer::kChannels> canvas(kBlocks, static_cast<Index>(job.images.size()));
  DepthStatistics<Ints> depths[Layer::kHasDepth ? kBlocks : 1] = {};
  for (unsigned block = 0; block < kBlocks; ++block) {
    // Pixels past the image's edge start opaque, so that they hold up no block.
    canvas[block] = {only(tile.in_image(block), all(1.0F)), Ints{}, {Floats{}}};
    for (Index c = 0; c < canvas.channels(); ++c) canvas[block].channel(c) = Floats{};
  }
  if (!fresh) transfer(job, tile, false, canvas, Layer::kHasDepth ? depths : nullptr);

  std::optional<FeatureCanvas> features;
  if (job.features) features.emplace(job.features, tile, length, fresh);

  Layer layer(canvas.channels());
  const auto transmittance = [&](unsigned block) { return canvas[block].transmittance; };
  const bool open =
      job.walk.front_to_back(tile, ranks, length, transmittance, [&](Index entry, Bits blocks) JAXGS_LAMBDA {
        layer.read(job.walk.table.row(ranks[entry]));
        const Ints next = all(ranks[entry] + 1);
        Floats weights[kBlocks];
        each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
          const auto hit =
              layer.shape.hit(tile.x(block) - layer.shape.x, tile.y(block) - layer.shape.y, layer.depth, near);
          const Pixels before = canvas[block];
          const Floats weight = blend(thresholds, hit.exponent, layer.values, next, canvas[block]);
          if constexpr (Layer::kHasDepth)
            depths[block].add(before.alpha, before.transmittance, weight, hit.depth, next);
          weights[block] = weight;
        });
        if (features) features->add(job.walk.ranked[ranks[entry]].id, blocks, weights);
      });
  if (features) features->blend();
  transfer(job, tile, true, canvas, Layer::kHasDepth ? depths : nullptr);
  return open;
}

}  // namespace

JAXGS_KERNEL(rasterize_forward) {
  const auto alpha = call.output<float>("alpha");
  const Screen screen(alpha.shape[1], alpha.shape[0]);
  const Forward job{Walk(call, screen, reinterpret_cast<Visible*>(call.output<std::int32_t>("ranked").data)),
                    static_cast<float>(call.number("near")),
                    columns_of<float>(call.outputs, "images", 2),
                    columns_of<float>(call.outputs, "statistics", 2),
                    {alpha.data, 1},
                    {call.output<float>("transmittance").data, 1},
                    call.output<std::int32_t>("taken").data,
                    call.output<std::int32_t>("at_median").data,
                    features_of(call, call.optional_output<float>("feature_image").data)};
  call.output<std::int32_t>("visible")[0] = static_cast<std::int32_t>(job.walk.count);

  decltype(&draw_tile<Layer<Splat, false, 3>>) draw = nullptr;
  with_layer(call, static_cast<Index>(job.images.size()),
             [&](auto* layer) { draw = draw_tile<std::remove_pointer_t<decltype(layer)>>; });
  job.walk.each_pass(call, [&](const Lists& lists, std::vector<std::int32_t>& limits) {
    const bool fresh = lists.pass.begin == 0;
    lists.bins.each(call, [&](Index tile) {
      const Index length = lists.bins.size(tile);
      if (!fresh && length == 0) return;
      if (!draw(job, tile, fresh, lists.ranks.data() + lists.bins.begin(tile), length)) limits[tile] = 0;
    });
  });
}

}  // namespace jaxgs

// Sorts, bins and composites primitives, a pass at a time, until they run out or every pixel is opaque. Given the
// tangents of the primitives, it also finds those of the pictures.
#include <optional>
#include <vector>

#include "_native/kernels.h"
#include "tangents.h"
#include "walk.h"

namespace jaxgs {
namespace {

// The outputs, or one of their tangents.
struct Pictures {
  std::vector<Column<float>> images;
  std::vector<Column<float>> statistics;  // of depth: none, only the weighted sum, or the mean, spread and median
  Column<float> alpha, transmittance;
};

struct Forward {
  Walk walk;
  float near;
  Column<const float> entering;     // the transmittance with which pixels start, or null for 1
  std::vector<Pictures> pictures;   // the outputs, and then each of their tangents
  std::int32_t *taken, *at_median;  // [tiles, blocks, lanes]
  Features<float> features;
  std::vector<std::vector<Column<const float>>> d_rays;  // the planes of each tangent, or nothing if no ray moves

  Index tangents() const { return static_cast<Index>(pictures.size()) - 1; }
  bool has_median() const { return pictures[0].statistics.size() > 1; }
};

std::vector<Pictures> pictures_of(const Call& call) {
  std::vector<Pictures> pictures;
  for (Index tangent = -1; tangent < count_tangents(call); ++tangent) {
    const auto columns = [&](const std::string& name) {
      return tangent < 0 ? columns_of<float>(call.outputs, name, 2)
                         : tangent_columns_of<float>(call.outputs, "d_" + name, 2, tangent);
    };
    pictures.push_back(
        {columns("images"), columns("statistics"), columns("alpha").at(0), columns("transmittance").at(0)});
  }
  return pictures;
}

std::vector<std::vector<Column<const float>>> ray_tangents_of(const Call& call) {
  std::vector<std::vector<Column<const float>>> tangents;
  if (call.optional_input<float>("d_rays").shape == nullptr) return tangents;
  for (Index i = 0; i < count_tangents(call); ++i) tangents.push_back(planes_of<const float>(call.inputs, "d_rays", i));
  return tangents;
}

// Writes a tile's pixels to the outputs, or reads them back for another pass.
template <typename Layer>
void transfer(const Forward& job, const Tile& tile, bool writes, const Canvases<Layer>& canvases) {
  const auto& [canvas, depths] = canvases;
  const auto image = [&](Column<float> column, Floats& first, Index stride) {
    writes ? tile.write(column, first, stride) : tile.read(column, first, stride);
  };
  const auto integers = [&](std::int32_t* array, unsigned block, Ints& vector) {
    writes ? store(vector, array + tile.offset(block)) : void(vector = load<Ints>(array + tile.offset(block)));
  };
  for (Index i = 0; i <= job.tangents(); ++i) {
    const Pictures& pictures = job.pictures[i];
    Pixels& first = canvas[i * kBlocks];
    image(pictures.alpha, first.alpha, canvas.stride());
    image(pictures.transmittance, first.transmittance, canvas.stride());
    for (Index c = 0; c < canvas.channels(); ++c) image(pictures.images[c], first.channel(c), canvas.stride());
    if constexpr (Layer::kHasDepth) {
      Floats* const statistics[] = {&depths[i * kBlocks].mean, &depths[i * kBlocks].spread,
                                    &depths[i * kBlocks].median};
      for (std::size_t j = 0; j < pictures.statistics.size(); ++j) {
        image(pictures.statistics[j], *statistics[j], kVectorsIn<DepthStatistics<Ints>>);
      }
    }
  }
  for (unsigned block = 0; block < kBlocks; ++block) {
    integers(job.taken, block, canvas[block].taken);
    if (Layer::kHasDepth && job.has_median()) integers(job.at_median, block, depths[block].at_median);
  }
}

// Returns whether any pixel of the tile is still open to later passes.
template <typename Layer, bool kHasTangents>
bool draw_tile(const Forward& job, Index number, bool fresh, const std::int32_t* ranks, Index length) {
  const Thresholds thresholds = job.walk.thresholds;
  const float near = job.near;
  const Tile tile(job.walk.screen, number);
  const Index tangents = kHasTangents ? job.tangents() : 0;
  const Canvases<Layer> canvases(tangents, static_cast<Index>(job.pictures[0].images.size()));
  const Canvas<Layer::kChannels>& canvas = canvases.canvas;
  for (Index at = 0; at < (1 + tangents) * kBlocks; ++at) {
    canvas[at] = Pixels{};
    for (Index c = 0; c < canvas.channels(); ++c) canvas[at].channel(c) = Floats{};
    if constexpr (Layer::kHasDepth) canvases.depths[at] = DepthStatistics<Ints>{};
  }
  // Pixels past the image's edge start opaque, so that they hold up no block.
  for (unsigned block = 0; block < kBlocks; ++block)
    canvas[block].transmittance = only(tile.in_image(block), all(1.0F));
  if (fresh && job.entering.first != nullptr) tile.read(job.entering, canvas[0].transmittance, canvas.stride());
  if (!fresh) transfer(job, tile, false, canvases);

  std::optional<FeatureCanvas> features;
  const bool has_features = !kHasTangents && job.features;
  if (has_features) features.emplace(job.features, tile, length, fresh);

  // A median comes with normals, so there are more than three channels. As a constant it shortens the loop.
  const bool has_median = Layer::kHasDepth && (kHasTangents || (Layer::kChannels != 3 && job.has_median()));
  DepthStatistics<Ints>* const depths = canvases.depths.data();
  const RaysFor<Layer> rays(tile, job.walk.rays);
  std::vector<TileRays> d_rays;
  d_rays.reserve(job.d_rays.size());
  for (const auto& planes : job.d_rays) d_rays.emplace_back(tile, planes, true);

  Layer layer(canvas.channels());
  Seen<Layer> seen;
  const auto transmittance = [&](unsigned block) { return canvas[block].transmittance; };
  const bool open =
      job.walk.front_to_back(tile, ranks, length, transmittance, [&](Index entry, Bits blocks) JAXGS_LAMBDA {
        const float* row = job.walk.table.layer(ranks[entry]);
        layer.read(row);
        if constexpr (kHasTangents) seen.find(thresholds, near, rays, layer, blocks);
        for (Index tangent = 1; tangent <= tangents; ++tangent) {
          const TileRays* moved = d_rays.empty() ? nullptr : &d_rays[tangent - 1];
          canvases.blend_tangent(thresholds, near, rays, moved, layer, row, tangent, blocks, seen.alphas);
        }
        const Ints next = all(ranks[entry] + 1);
        Floats weights[kBlocks];
        int step = 0;
        each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
          const auto hit = kHasTangents ? seen.hit(step++) : layer.shape.hit(rays[block], layer.depth, near);
          const Floats alpha = kHasTangents ? seen.alphas[block] : alpha_of(thresholds, hit.exponent);
          const Pixels before = canvas[block];
          const Floats weight = blend(thresholds, alpha, layer.values, next, canvas[block]);
          if (has_median) {
            depths[block].add(before.alpha, before.transmittance, weight, hit.depth, next);
          } else if (Layer::kHasDepth) {
            depths[block].mean += weight * hit.depth;
          }
          if (has_features) weights[block] = weight;
        });
        if (has_features) features->add(job.walk.ranked[ranks[entry]].id, blocks, weights);
      });
  if (has_features) features->blend();
  canvases.find_tangents_of_alpha(tangents);
  transfer(job, tile, true, canvases);
  return open;
}

}  // namespace

JAXGS_KERNEL(rasterize_forward) {
  const auto alpha = call.output<float>("alpha");
  const Screen screen(alpha.shape[1], alpha.shape[0]);
  const Forward job{Walk(call, screen, reinterpret_cast<Visible*>(call.output<std::int32_t>("ranked").data)),
                    static_cast<float>(call.number("near")),
                    {call.optional_input<float>("entering").data, 1},
                    pictures_of(call),
                    call.output<std::int32_t>("taken").data,
                    call.output<std::int32_t>("at_median").data,
                    features_of(call, call.optional_output<float>("feature_image").data),
                    ray_tangents_of(call)};
  call.output<std::int32_t>("visible")[0] = static_cast<std::int32_t>(job.walk.count);

  decltype(&draw_tile<Layer<Splat, false, 3>, false>) draw = nullptr;
  const auto channels = static_cast<Index>(job.pictures[0].images.size());
  with_layer(call, job.has_median() && channels == 3 ? kAnyChannels : channels, [&](auto* layer) {
    using Layer = std::remove_pointer_t<decltype(layer)>;
    // To keep the library small, the tangents of surfaces have one version for any number of channels.
    using Moving = std::conditional_t<Layer::kHasDepth, typename Layer::WithAnyChannels, Layer>;
    draw = job.tangents() > 0 ? draw_tile<Moving, true> : draw_tile<Layer, false>;
  });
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

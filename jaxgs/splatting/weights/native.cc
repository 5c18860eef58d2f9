// Walks each tile's list front to back, as `rasterize_forward` does, and sums over the pixels in place of the
// Gaussians. Pairs are added in the order of the tiles, so no result depends on the threads.
#include <algorithm>
#include <vector>

#include "_native/kernels.h"
#include "splatting/backends/native/walk.h"

namespace jaxgs {
namespace {

// A (tile, Gaussian) pair's numbers: its peak, its total, and from `kLiftedAt` on a sum for each channel.
constexpr int kPeakAt = 0, kTotalAt = 1, kLiftedAt = 2;

// Where a tile's pixels stand.
struct Weighed {
  Floats transmittance[kBlocks], heaviest[kBlocks];
  Ints top[kBlocks];  // the rank of the Gaussian with the heaviest weight, or -1
};

struct Weighing {
  Walk walk;
  float near;
  std::vector<Column<const float>> values;

  Index channels() const { return static_cast<Index>(values.size()); }
  Index width() const { return kLiftedAt + channels(); }
};

// Of floats that are not negative.
JAXGS_INLINE float largest_lane(Floats x) {
  Quad most = quad_of(x, 0);
  for (int i = 4; i < kLanes; i += 4) most = most > quad_of(x, i) ? most : quad_of(x, i);
  return std::max(std::max(most[0], most[1]), std::max(most[2], most[3]));
}

// Fills in the pairs that have any weight. Returns whether any pixel is still open to later passes.
template <typename Primitive>
bool weigh_tile(const Weighing& job, Index number, Weighed& pixels, const std::int32_t* ranks, Index count,
                float* pairs) {
  const Thresholds thresholds = job.walk.thresholds;
  const Tile tile(job.walk.screen, number);
  const Index channels = job.channels();
  const Scratch<Floats> values(channels * kBlocks);
  for (Index c = 0; c < channels; ++c) tile.read(job.values[c], values[c * kBlocks]);

  const float near = job.near;
  const TileRays rays(tile, job.walk.rays);
  Layer<Primitive, true, 0> layer(0);
  Floats weights[kBlocks];
  const auto transmittance = [&](unsigned block) { return pixels.transmittance[block]; };
  return job.walk.front_to_back(tile, ranks, count, transmittance, [&](Index entry, Bits blocks) JAXGS_LAMBDA {
    layer.read(job.walk.table.layer(ranks[entry]));
    const Ints rank = all(ranks[entry]);
    Floats total{}, peak{};
    each_bit(blocks, [&](unsigned block) JAXGS_LAMBDA {
      const Floats exponent = layer.shape.hit(rays[block], layer.depth, near).exponent;
      const Floats weight = attenuate(thresholds, alpha_of(thresholds, exponent), pixels.transmittance[block]);
      pixels.top[block] = max(pixels.top[block], rank | (bits(pixels.heaviest[block]) >= bits(weight)));
      pixels.heaviest[block] = max(pixels.heaviest[block], weight);
      total += weight;
      peak = max(peak, weight);
      weights[block] = weight;
    });
    float* pair = pairs + entry * job.width();
    pair[kPeakAt] = largest_lane(peak), pair[kTotalAt] = sum_lanes(total);
    // Four channels at a time. Past the last channel, that one is summed again and not stored.
    for (Index first = 0; first < channels; first += 4) {
      const Floats* from[4];
      for (int i = 0; i < 4; ++i) from[i] = &values[std::min(first + i, channels - 1) * kBlocks];
      Floats a{}, b{}, c{}, d{};
      each_bit(blocks, [&](unsigned block) {
        a += weights[block] * from[0][block], b += weights[block] * from[1][block];
        c += weights[block] * from[2][block], d += weights[block] * from[3][block];
      });
      const Quad sums = sum_lanes(a, b, c, d);
      for (int i = 0; i < 4 && first + i < channels; ++i) pair[kLiftedAt + first + i] = sums[i];
    }
  });
}

}  // namespace

JAXGS_KERNEL(contributions) {
  const auto top = call.output<std::int32_t>("top");
  const auto total = call.output<float>("total"), peak = call.output<float>("peak");
  const auto lifted = call.output<float>("lifted");
  const Screen screen(top.shape[1], top.shape[0]);
  const Scratch<Visible> ranked(total.size);
  const Weighing job{Walk(call, screen, ranked.data()), static_cast<float>(call.number("near")),
                     columns_of<const float>(call.inputs, "values", 2)};
  for (const auto& output : {total, peak, lifted}) parallel_fill(call, output, 0.0F);

  const Scratch<Weighed> pixels(screen.tiles());
  parallel(call, screen.tiles(), [&](Index number) {
    const Tile tile(screen, number);
    for (unsigned block = 0; block < kBlocks; ++block) {
      pixels[number].transmittance[block] = only(tile.in_image(block), all(1.0F));
      pixels[number].heaviest[block] = Floats{}, pixels[number].top[block] = all(-1);
    }
  });

  bool (*weigh)(const Weighing&, Index, Weighed&, const std::int32_t*, Index, float*) = nullptr;
  with_primitive(call, [&](auto primitive) { weigh = weigh_tile<decltype(primitive)>; });
  job.walk.each_pass(call, [&](const Lists& lists, std::vector<std::int32_t>& limits) {
    const Scratch<float> pairs(lists.bins.total() * job.width());
    lists.bins.each(call, [&](Index tile) {
      const Index begin = lists.bins.begin(tile), size = lists.bins.size(tile);
      if (size == 0) return;
      float* own = &pairs[begin * job.width()];
      for (Index entry = 0; entry < size; ++entry) own[entry * job.width() + kPeakAt] = 0;
      if (!weigh(job, tile, pixels[tile], &lists.ranks[begin], size, own)) limits[tile] = 0;
    });
    parallel(call, lists.bins.parts(), [&](Index part) {
      for (Index tile = 0; tile < screen.tiles(); ++tile) {
        for (Index at = lists.bins.begin(tile, part), end = lists.bins.begin(tile, part + 1); at < end; ++at) {
          const float* pair = &pairs[at * job.width()];
          if (pair[kPeakAt] == 0) continue;
          const Index id = ranked[lists.ranks[at]].id;
          peak[id] = std::max(peak[id], pair[kPeakAt]), total[id] += pair[kTotalAt];
          for (Index c = 0; c < job.channels(); ++c) lifted[id * job.channels() + c] += pair[kLiftedAt + c];
        }
      }
    });
  });

  parallel(call, screen.tiles(), [&](Index number) {
    Ints* ids = pixels[number].top;
    for (unsigned block = 0; block < kBlocks; ++block) {
      ids[block] = by_lane<Ints>([&](int lane) { return ids[block][lane] < 0 ? -1 : ranked[ids[block][lane]].id; });
    }
    Tile(screen, number).write(Column<std::int32_t>{top.data, 1}, *ids);
  });
}

}  // namespace jaxgs

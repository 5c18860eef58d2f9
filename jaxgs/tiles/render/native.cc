// Composites lists that the caller brings, on pixels at any coordinates, with the clips of splatting/compositing.py.
#include <algorithm>
#include <vector>

#include "_native/kernels.h"
#include "_native/sorting.h"
#include "splatting/backends/native/chunk.h"

namespace jaxgs {
namespace {

constexpr int kStrip = 64, kStripVectors = kStrip / kLanes, kMaxStrips = 64;
constexpr int kGroup = 4;

template <int kChannels = kAnyChannels>
using SplatLayer = Layer<Splat, false, kChannels>;
using AllSums = Sums<SplatLayer<>, Summed::kAbsolute>;  // each entry has room for these

// The inputs that both directions start with.
struct Work {
  Thresholds thresholds;
  float strip_exponent_min;
  Array<const float> coords;
  Array<const std::int32_t> ids, starts, ends;
  Array<const float> table;
  Index tiles, pixels, width, channels;

  explicit Work(const Call& call)
      : thresholds(call),
        strip_exponent_min(std::max(exponent_of(call.number("strip_alpha_min")), thresholds.exponent_min)),
        coords(call.input<float>("coords")),
        ids(call.input<std::int32_t>("ids")),
        starts(call.input<std::int32_t>("starts")),
        ends(call.input<std::int32_t>("ends")),
        table(call.input<float>("table")),
        tiles(coords.shape[0]),
        pixels(coords.shape[2]),
        width(table.shape[1]),
        channels(width - kSplat) {
    if (pixels % kStrip != 0 || pixels > Index{kStrip} * kMaxStrips || table.shape[0] == 0) {
      throw std::invalid_argument("a tile must have from 1 to 64 strips of 64 pixels, and the table a row");
    }
  }

  Index start(Index tile) const { return std::clamp<Index>(starts[tile], 0, ids.size); }
  Index length(Index tile) const { return std::clamp<Index>(ends[tile], start(tile), ids.size) - start(tile); }
  Index id(Index entry) const { return std::clamp<Index>(ids[entry], 0, table.shape[0] - 1); }
  const float* row(Index entry) const { return &table[id(entry) * width]; }
};

// One tile's pixels, strip by strip.
class Strips {
 public:
  Strips(const Work& work, Index tile)
      : count_(work.pixels / kStrip),
        threshold_(work.strip_exponent_min),
        x_(&work.coords[2 * tile * work.pixels]),
        y_(x_ + work.pixels) {
    for (Index strip = 0; strip < count_; ++strip) {
      across_[strip] = range(x_ + strip * kStrip), down_[strip] = range(y_ + strip * kStrip);
    }
  }

  // The strips whose bounding boxes each lane's ellipse meets. From outside a box, a concave exponent peaks on
  // one of the two sides that face the mean.
  Reach reach(const Splat& splat) const {
    const Ellipse ellipse(splat, threshold_);
    const auto fall = [&](Floats dx, Floats dy) {
      return dx * (ellipse.xx * dx + ellipse.xy * dy) + ellipse.yy * dy * dy;
    };
    const Floats ridge_y = -0.5F * ellipse.xy / ellipse.yy, ridge_x = -0.5F * ellipse.xy / ellipse.xx;
    Reach reach{};
    for (Index strip = 0; strip < count_; ++strip) {
      const Floats left = across_[strip].low - splat.x, right = across_[strip].high - splat.x;
      const Floats top = down_[strip].low - splat.y, bottom = down_[strip].high - splat.y;
      const Floats near_x = min(max(Floats{}, left), right), near_y = min(max(Floats{}, top), bottom);
      const Mask missed = ellipse.bounded & (fall(near_x, min(max(ridge_y * near_x, top), bottom)) < -ellipse.room) &
                          (fall(min(max(ridge_x * near_y, left), right), near_y) < -ellipse.room);
      reach[strip / 32] |= bit_cast<Words>(~missed) & (1U << strip % 32);
    }
    return reach;
  }

  // Calls step(vector, dx, dy, exponent) for the pixels of those of `strips` in which the splat passes the clip.
  template <typename Step>
  JAXGS_INLINE void each_vector(Bits strips, const Splat& splat, const Step& step) const {
    each_bit(strips, [&](unsigned strip) {
      const Index first = Index{strip} * kStripVectors;
      const auto dx = [&](Index i) { return load(x_ + (first + i) * kLanes) - splat.x; };
      const auto dy = [&](Index i) { return load(y_ + (first + i) * kLanes) - splat.y; };
      Floats exponents[kStripVectors], peak = all(-kInfinity);
      for (int i = 0; i < kStripVectors; ++i) peak = max(exponents[i] = splat.exponent(dx(i), dy(i)), peak);
      if (!any(peak >= threshold_)) return;
#pragma GCC unroll 1
      for (int i = 0; i < kStripVectors; ++i) step(first + i, dx(i), dy(i), exponents[i]);
    });
  }

 private:
  struct Range {
    float low, high;
  };

  static Range range(const float* values) {
    Floats low = all(kInfinity), high = all(-kInfinity);
    for (int i = 0; i < kStrip; i += kLanes) low = min(load(values + i), low), high = max(load(values + i), high);
    Range range{low[0], high[0]};
    for (int lane = 1; lane < kLanes; ++lane)
      range = {std::min(range.low, low[lane]), std::max(range.high, high[lane])};
    return range;
  }

  Index count_;
  float threshold_;
  const float *x_, *y_;
  Range across_[kMaxStrips] = {}, down_[kMaxStrips] = {};
};

template <int kChannels>
void draw(const Work& work, Index tile, float tile_stop, const Canvas<kChannels>& canvas) {
  const Thresholds thresholds = work.thresholds;
  const Strips strips(work, tile);
  const Index start = work.start(tile), length = work.length(tile), vectors = work.pixels / kLanes;
  Chunk chunk;
  SplatLayer<kChannels> layer(work.channels);
  Index first_open = 0;  // T only falls, so no vector before this one can keep the tile going
  for (Index first = 0; first < length; first += Chunk::kSize) {
    const Index count = std::min<Index>(Chunk::kSize, length - first);
    chunk.read(
        count, [&](Index i) { return work.row(start + first + i); }, [&](auto& splat) { return strips.reach(splat); });
    for (Index i = 0, entry = first; i < count; ++i, ++entry) {
      if (entry % kGroup == 0 || entry >= length - length % kGroup) {
        while (first_open < vectors && !any(canvas[first_open].transmittance >= tile_stop)) ++first_open;
        if (first_open == vectors) return;
      }
      const Ints next = all(static_cast<std::int32_t>(entry + 1));
      layer.read(work.row(start + entry));
      strips.each_vector(chunk.reach(i), layer.shape, [&](Index vector, Floats, Floats, Floats exponent) {
        blend(thresholds, alpha_of(thresholds, exponent), layer.values, next, canvas[vector]);
      });
    }
  }
}

// Writes the sums of the first `length` entries, each with its id, or with -1 if it has none.
template <int kChannels, bool kAbsolute>
void backward_strips(const Work& work, Index tile, Index length, const Canvas<kChannels>& canvas, std::int32_t* ids,
                     Quad* entry_sums) {
  const Thresholds thresholds = work.thresholds;
  const Strips strips(work, tile);
  const Index start = work.start(tile);
  Chunk chunk;
  SplatLayer<kChannels> layer(work.channels);
  Sums<SplatLayer<kChannels>, kAbsolute ? Summed::kAbsolute : Summed::kColumns> sums(work.channels);
  for (Index end = length; end > 0; end -= Chunk::kSize) {
    const Index first = std::max<Index>(end - Chunk::kSize, 0);
    chunk.read(
        end - first, [&](Index i) { return work.row(start + first + i); },
        [&](auto& splat) { return strips.reach(splat); });
    for (Index entry = end - 1; entry >= first; --entry) {
      const Bits reach = chunk.reach(entry - first);
      ids[entry] = reach == 0 ? -1 : static_cast<std::int32_t>(work.id(start + entry));
      if (reach == 0) continue;
      const Ints number = all(static_cast<std::int32_t>(entry));
      layer.read(work.row(start + entry));
      sums.clear();
      const Splat splat = layer.shape;
      layer.shape.x = layer.shape.y = Floats{};  // the strips give each pixel from the centre
      strips.each_vector(reach, splat, [&](Index vector, Floats dx, Floats dy, Floats exponent) {
        sums.unblend(layer, through_pixel(dx, dy), Hit{}, alpha_of(thresholds, exponent), number, canvas[vector]);
      });
      sums.write(entry_sums + entry * AllSums::quads(canvas.channels()));
    }
  }
}

template <int kChannels>
void read_channels(const Work& work, const float* image, Index tile, const Canvas<kChannels>& canvas) {
  for (Index c = 0; c < work.channels; ++c) {
    const float* plane = image + (tile * work.channels + c) * work.pixels;
    for (Index vector = 0; vector < work.pixels / kLanes; ++vector)
      canvas[vector].channel(c) = load(plane + vector * kLanes);
  }
}

// Adds the sums of the entries, in order, to those rows of `totals` that lie from `begin` to `end`.
void add_up(const Work& work, Index entries, const std::int32_t* ids, const Quad* entry_sums, Array<float> totals,
            Index begin, Index end) {
  const Index first_value = totals.shape[1] > work.width ? Index{AllSums::kOwn} : Index{AllSums::kTerms};
  for (Index entry = 0; entry < entries; ++entry) {
    if (ids[entry] < begin || ids[entry] >= end) continue;
    const auto* sums = reinterpret_cast<const float*>(entry_sums + entry * AllSums::quads(work.channels));
    float* total = &totals[ids[entry] * totals.shape[1]];
    for (Index i = 0; i < kSplat; ++i) total[i] += sums[i];
    for (Index c = 0; c < work.channels; ++c) total[kSplat + c] += sums[first_value + c];
    for (Index i = work.width; i < totals.shape[1]; ++i) total[i] += kLn2 * sums[AllSums::kTerms + i - work.width];
  }
}

}  // namespace

JAXGS_KERNEL(composite_forward) {
  const Work work(call);
  const auto tile_stop = static_cast<float>(call.number("tile_stop"));
  const auto image_before = call.input<float>("image"), transmittance_before = call.input<float>("transmittance");
  const auto image = call.output<float>("image"), transmittance = call.output<float>("transmittance");
  const auto taken = call.output<std::int32_t>("taken");
  with_channels<4>(work.channels, [&](auto channels) {
    largest_first(
        call, work.tiles, [&](Index tile) { return work.length(tile); },
        [&](Index tile) {
          const Canvas<channels> canvas(work.pixels / kLanes, work.channels);
          for (Index at = 0; at < work.pixels; at += kLanes) {
            canvas[at / kLanes] = {load(&transmittance_before[tile * work.pixels + at]), Ints{}, {Floats{}}};
          }
          read_channels(work, image_before.data, tile, canvas);
          draw(work, tile, tile_stop, canvas);
          for (Index at = 0; at < work.pixels; at += kLanes) {
            Pixels& pixels = canvas[at / kLanes];
            store(pixels.transmittance, &transmittance[tile * work.pixels + at]);
            store(pixels.taken, &taken[tile * work.pixels + at]);
            for (Index c = 0; c < work.channels; ++c) {
              store(pixels.channel(c), &image[(tile * work.channels + c) * work.pixels + at]);
            }
          }
        });
  });
}

JAXGS_KERNEL(composite_backward) {
  const Work work(call);
  const auto d_image = call.input<float>("d_image"), transmittance_after = call.input<float>("transmittance");
  const auto behind_after = call.input<float>("behind"), totals_before = call.input<float>("sums");
  const auto taken = call.input<std::int32_t>("taken");
  const auto transmittance = call.output<float>("transmittance"), behind = call.output<float>("behind"),
             totals = call.output<float>("sums");

  std::vector<Index> firsts(work.tiles + 1);  // where each tile's entries have their sums
  for (Index tile = 0; tile < work.tiles; ++tile) {
    std::int32_t furthest = 0;
    for (Index at = 0; at < work.pixels; ++at) furthest = std::max(furthest, taken[tile * work.pixels + at]);
    firsts[tile + 1] = firsts[tile] + std::min<Index>(furthest, work.length(tile));
  }
  const auto length = [&](Index tile) { return firsts[tile + 1] - firsts[tile]; };
  const Index quads = AllSums::quads(work.channels);
  const Scratch<std::int32_t> ids(firsts.back());
  const Scratch<Quad> entry_sums(firsts.back() * quads);

  with_channels<4>(work.channels, [&](auto channels) {
    const auto run = totals.shape[1] > work.width ? backward_strips<channels, true> : backward_strips<channels, false>;
    largest_first(call, work.tiles, length, [&](Index tile) {
      const Canvas<channels> canvas(work.pixels / kLanes, work.channels);
      for (Index vector = 0, at = tile * work.pixels; vector < work.pixels / kLanes; ++vector, at += kLanes) {
        canvas[vector] = {load(&transmittance_after[at]), load<Ints>(&taken[at]), {load(&behind_after[at])}};
      }
      read_channels(work, d_image.data, tile, canvas);
      run(work, tile, length(tile), canvas, ids.data() + firsts[tile], entry_sums.data() + firsts[tile] * quads);
      for (Index vector = 0, at = tile * work.pixels; vector < work.pixels / kLanes; ++vector, at += kLanes) {
        store(canvas[vector].transmittance, &transmittance[at]), store(canvas[vector].behind, &behind[at]);
      }
    });
  });

  // Every thread reads all the ids, so more than a few would not help.
  const Index rows = totals.shape[0], width = totals.shape[1];
  parallel_ranges(call, rows, divide_up(rows, std::clamp<Index>(call.threads, 1, 8)), [&](Index begin, Index end) {
    std::copy(totals_before.data + begin * width, totals_before.data + end * width, totals.data + begin * width);
    add_up(work, firsts.back(), ids.data(), entry_sums.data(), totals, begin, end);
  });
}

}  // namespace jaxgs

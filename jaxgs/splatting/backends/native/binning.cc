#include "binning.h"

#include <algorithm>
#include <optional>

#include "_native/rows.h"
#include "lookup.h"

namespace jaxgs {
namespace {

// A radius that allows for rounding.
JAXGS_INLINE Floats with_margin(Floats centre, Floats radius) {
  constexpr float kMargin = 0.02F;  // pixels; several times the rounding at the far edge of the largest image
  return radius + (kMargin + Ellipse::kRounding * (radius + abs(centre)));
}

// The first and last pixels whose centres lie within `radius` of `centre`. There are none if first > last.
std::pair<Ints, Ints> pixel_span(Floats centre, Floats radius, Index size) {
  const auto limit = static_cast<float>(size);
  radius = with_margin(centre, radius);
  return {truncate(clamp(centre - radius + 0.5F, 0, limit)), truncate(clamp(centre + radius + 0.5F, 0, limit)) - 1};
}

// Appends the Gaussians from `begin` to `end` that may show to `found`, and returns their number. `lookup` is null
// unless the image is a made-up one.
Index find_visible(const Screen& screen, const Thresholds& thresholds, const Lookup* lookup, const float* splats,
                   const float* depths, Index begin, Index end, Visible* found) {
  Index count = 0;
  for (Index first = begin; first < end; first += kLanes) {
    const Vector<kSplat> columns = Rows(first, end).read<kSplat>(splats);
    const Splat splat = Splat::from([&](int column) JAXGS_LAMBDA { return columns[column]; });
    const Ellipse ellipse(splat, thresholds.exponent_min);
    const Mask shows = (splat.log2_opacity > -kInfinity) & ((ellipse.room > 0) | ~ellipse.bounded);
    const unsigned present = (1U << std::min<Index>(kLanes, end - first)) - 1;
    const auto without_box = [&](unsigned lane) JAXGS_LAMBDA {
      return Visible{depth_key(depths[first + lane]), static_cast<std::int32_t>(first + lane), 0, 0, 0, 0};
    };
    if (lookup != nullptr) {
      const Lookup::Boxes boxes = lookup->boxes(
          {splat.x, splat.y}, {with_margin(splat.x, ellipse.radius_x()), with_margin(splat.y, ellipse.radius_y())});
      each_bit(set_lanes(shows & boxes.near) & present, [&](unsigned lane) JAXGS_LAMBDA {
        Visible& visible = found[count] = without_box(lane);
        count += lookup->find(boxes, lane, visible);
      });
      continue;
    }
    const auto across = pixel_span(splat.x, ellipse.radius_x(), screen.width);
    const auto down = pixel_span(splat.y, ellipse.radius_y(), screen.height);
    const Mask seen = shows & (across.first <= across.second) & (down.first <= down.second);
    each_bit(set_lanes(seen) & present, [&](unsigned lane) JAXGS_LAMBDA {
      Visible& visible = found[count++] = without_box(lane);
      visible.left = across.first[lane], visible.right = across.second[lane];
      visible.top = down.first[lane], visible.bottom = down.second[lane];
    });
  }
  return count;
}

Pass part_of(Pass pass, Index part, Index parts) {
  const Index count = pass.end - pass.begin;
  return {pass.begin + share(count, part, parts), pass.begin + share(count, part + 1, parts)};
}

// The row of pixels at dy from the mean cuts an ellipse in one span, slope · dy ± sqrt(widest − narrowing · dy²).
// That also holds for a long diagonal needle, which the allowance for rounding opens into a narrow hyperbola.
struct RowSpans {
  Floats slope, widest, narrowing;
  Mask everywhere;  // the conic is flat or far from definite, and the formula does not serve

  // The spans are in units of which a pixel is `per_pixel`.
  JAXGS_INLINE RowSpans(const Ellipse& ellipse, float per_pixel) {
    const Floats inverse = -per_pixel / ellipse.xx;
    slope = 0.5F * ellipse.xy * inverse;
    widest = ellipse.room * per_pixel * inverse, narrowing = ellipse.determinant * inverse * inverse;
    everywhere =
        ~((ellipse.xx < 0) & (ellipse.determinant > -ellipse.xx * ellipse.yy) & is_finite(widest + narrowing + slope));
  }

  // It is negative if the row misses the ellipse.
  JAXGS_INLINE Floats half_width_squared(Floats dy) const { return widest - narrowing * dy * dy; }
};

// The first and last tiles that a splat may reach in each row of tiles from `first_row` on, a row in each lane.
// It is never inlined, because the sweep that counts the pairs and the one that writes them must round alike.
__attribute__((noinline)) std::pair<Ints, Ints> reached_columns(const Thresholds& thresholds, const Visible& box,
                                                                const float* numbers, Index first_row) {
  const Splat splat = Splat::from([&](int column) { return all(numbers[column]); });
  const RowSpans spans(Ellipse(splat, thresholds.exponent_min), 1);
  const Floats y = by_lane([](int lane) { return static_cast<float>(lane * kTileHeight); }) +
                   (static_cast<float>(first_row * kTileHeight) + 0.5F);
  const Floats top = y - splat.y, bottom = (y + (kTileHeight - 1.0F)) - splat.y;
  // An ellipse is widest in the row nearest to its mean, and a hyperbola in the farthest.
  const Floats widest_row = spans.narrowing > 0 ? min(max(top, Floats{}), bottom) : max(-top, bottom);
  const Floats radius = sqrt(spans.half_width_squared(widest_row)) + 0.5F * abs(spans.slope) * (bottom - top);
  const Floats centre = splat.x + 0.5F * spans.slope * (top + bottom);
  auto [left, right] = pixel_span(centre, radius, box.right + 1);  // none if the radius is NaN
  left = max(left & ~spans.everywhere, all(std::int32_t{box.left}));
  right = spans.everywhere ? all(std::int32_t{box.right}) : right;
  return {left / kTileWidth, left <= right ? right / kTileWidth : left / kTileWidth - 1};
}

JAXGS_INLINE Index tiles_across(const Visible& box) { return box.right / kTileWidth - box.left / kTileWidth + 1; }
JAXGS_INLINE Index tiles_down(const Visible& box) { return box.bottom / kTileHeight - box.top / kTileHeight + 1; }

// A diagonal needle reaches few tiles of its box. But in a narrow box, finding them costs more than listing all.
JAXGS_INLINE bool is_narrow(const Visible& box) { return std::min(tiles_across(box), tiles_down(box)) <= 3; }

// Calls visit(row, first, last) with the columns of the tiles that list a Gaussian, for each row of its box.
template <typename Visit>
JAXGS_INLINE void each_row(const Thresholds& thresholds, const Table& table, Index rank, const Visible& box,
                           const Visit& visit) {
  const Index left = box.left / kTileWidth, right = box.right / kTileWidth;
  const Index top = box.top / kTileHeight, bottom = box.bottom / kTileHeight;
  if (is_narrow(box) || table.boxes() != nullptr) {
    for (Index row = top; row <= bottom; ++row) visit(row, left, right);
    return;
  }
  for (Index row = top; row <= bottom; row += kLanes) {
    const auto [first, last] = reached_columns(thresholds, box, table.row(rank), row);
    for (int lane = 0; lane < kLanes && row + lane <= bottom; ++lane) visit(row + lane, first[lane], last[lane]);
  }
}

// A row's span is a run of bits. It is measured in blocks from the centre of the tile's first pixel.
JAXGS_INLINE Reach reached_blocks(const Thresholds& thresholds, const Tile& tile, const Splat& splat) {
  constexpr float kPerBlock = 1.0F / kBlockWidth, kMargin = 0.01F * kPerBlock;
  const RowSpans spans(Ellipse(splat, thresholds.exponent_min), kPerBlock);
  const Floats middle = (splat.x - (static_cast<float>(tile.left) + 0.5F)) * kPerBlock;
  const Floats top = all(static_cast<float>(tile.top) + 0.5F);
  Reach reach{bit_cast<Words>(spans.everywhere), bit_cast<Words>(spans.everywhere)};
#pragma GCC unroll 8
  for (int row = 0; row < kSide; ++row) {
    Floats low = all(kInfinity), high = all(-kInfinity);
    for (int y = row * kBlockHeight; y < (row + 1) * kBlockHeight; ++y) {
      const Floats dy = (top + static_cast<float>(y)) - splat.y;
      const Floats centre = middle + spans.slope * dy, half = sqrt(spans.half_width_squared(dy));  // NaN if it misses
      low = min(centre - half, low), high = max(centre + half, high);
    }
    const Floats begin = power_of_two(truncate(clamp(low + (kPerBlock - kMargin), 0, kSide)));
    const Floats end = power_of_two(truncate(clamp(high + (1 + kMargin), 0, kSide)));
    reach[row / 4] |= bit_cast<Words>(truncate(max(end - begin, Floats{}))) << (row % 4 * kSide);
  }
  return reach;
}

JAXGS_INLINE Bits blocks_in_box(const Tile& tile, const Visible& box) {
  const auto first = [](Index pixel, Index block) { return std::max<Index>(pixel, 0) / block; };
  const auto after = [](Index pixel, Index block) { return kSide - 1 - std::min<Index>(pixel / block, kSide - 1); };
  const Bits columns =
      (0xFFU << first(box.left - tile.left, kBlockWidth)) & (0xFFU >> after(box.right - tile.left, kBlockWidth));
  const Bits rows = (~Bits{0} << kSide * first(box.top - tile.top, kBlockHeight)) &
                    (~Bits{0} >> kSide * after(box.bottom - tile.top, kBlockHeight));
  return rows & columns * 0x0101010101010101;
}

}  // namespace

// The leading bits of the depths split the Gaussians into bins, and each bin is then sorted in the cache.
Index rank_by_depth(const Call& call, const Screen& screen, const Thresholds& thresholds, Array<const float> splats,
                    const float* depths, Visible* ranked) {
  struct Found {
    Index begin = 0, end = 0;
    std::uint32_t low = UINT32_MAX, high = 0;
  };
  const Index count = splats.shape[0];
  std::optional<Lookup> lookup;
  if (Lookup::is_given(call)) lookup.emplace(call, screen.width);
  const int bin_bits = std::clamp(bit_length(count) - 11, 1, 10);
  const Scratch<Visible> unsorted(count);
  std::vector<Found> parts(count_parts(count, Index{1} << bin_bits));
  const auto part_count = static_cast<Index>(parts.size());
  parallel(call, part_count, [&](Index part) {
    const auto [begin, end] = part_of({0, count}, part, part_count);
    Found found{begin, begin + find_visible(screen, thresholds, lookup ? &*lookup : nullptr, splats.data, depths, begin,
                                            end, unsorted.data() + begin)};
    for (Index i = found.begin; i < found.end; ++i) {
      found.low = std::min(found.low, unsorted[i].key), found.high = std::max(found.high, unsorted[i].key);
    }
    parts[part] = found;
  });

  std::uint32_t low = UINT32_MAX, high = 0;
  for (const Found& found : parts) low = std::min(low, found.low), high = std::max(high, found.high);
  const int shift = std::max(bit_length(high - low) - bin_bits, 0);
  const auto source = [&, low, shift](Index part, const auto& emit) {
    const Visible* end = unsorted.data() + parts[part].end;
    for (const Visible* at = unsorted.data() + parts[part].begin; at < end; ++at) emit((at->key - low) >> shift, *at);
  };
  const Bins bins(call, part_count, Index{1} << bin_bits, source);
  bins.fill(call, source, ranked);
  bins.each(call, [&](Index bin) {
    Visible* items = ranked + bins.begin(bin);
    const Visible* sorted = radix_sort(items, unsorted.data() + bins.begin(bin), bins.size(bin));
    if (sorted != items) std::copy_n(sorted, bins.size(bin), items);
  });
  return bins.total();
}

Pass pass_from(const Thresholds& thresholds, const Table& table, const Visible* ranked, Index begin, Index count,
               Index capacity) {
  Index in_boxes = 0;
  for (Index rank = begin; rank < count && in_boxes <= capacity; ++rank) {
    in_boxes += tiles_across(ranked[rank]) * tiles_down(ranked[rank]);
  }
  if (in_boxes <= capacity) return {begin, count};

  Index end = begin;
  for (Index pairs = 0; end < count; ++end) {
    const Visible& box = ranked[end];
    if (is_narrow(box)) {
      pairs += tiles_across(box) * tiles_down(box);
    } else {
      each_row(thresholds, table, end, box, [&](Index /*row*/, Index first, Index last) { pairs += last - first + 1; });
    }
    if (pairs > capacity && end > begin) break;
  }
  return {begin, end};
}

Pass Lists::part(Index number) const { return part_of(pass, number, bins.parts()); }

Lists list_pass(const Call& call, const Screen& screen, const Thresholds& thresholds, const Table& table,
                const Visible* ranked, Pass pass, const std::int32_t* limits) {
  const Index parts = count_parts(pass.end - pass.begin, screen.tiles());
  const bool has_few_tiles =
      screen.tiles() <= 32;  // then nearly all boxes lie in one, and a branch can tell them apart
  const auto source = [=, &thresholds, &table, columns = screen.columns](Index part, const auto& emit) {
    const auto [begin, end] = part_of(pass, part, parts);
    for (auto rank = static_cast<std::int32_t>(begin); rank < end; ++rank) {
      const Visible& box = ranked[rank];
      if (has_few_tiles && tiles_across(box) * tiles_down(box) == 1) {
        const Index tile = box.top / kTileHeight * columns + box.left / kTileWidth;
        emit(tile, rank, rank < limits[tile]);
        continue;
      }
      if (tiles_across(box) <= 2 && tiles_down(box) <= 2) {
        // Most boxes are this small. Loops over them would be mispredicted, so all four tiles are offered.
        const Index tile = box.top / kTileHeight * columns + box.left / kTileWidth;
        const Index right = tiles_across(box) - 1, down = (tiles_down(box) - 1) * columns;
        const auto offer = [&](Index at, bool exists) { emit(at, rank, exists & (rank < limits[at])); };
        offer(tile, true);
        offer(tile + right, right != 0);
        offer(tile + down, down != 0);
        offer(tile + down + right, (right != 0) & (down != 0));
        continue;
      }
      each_row(thresholds, table, rank, box, [&](Index row, Index first, Index last) {
        for (Index tile = row * columns + first; tile <= row * columns + last; ++tile) {
          emit(tile, rank, rank < limits[tile]);
        }
      });
    }
  };
  Bins bins(call, parts, screen.tiles(), source);
  Scratch<std::int32_t> ranks(bins.total());
  bins.fill(call, source, ranks.data());
  return {pass, std::move(bins), std::move(ranks)};
}

// Going by id reads each of the caller's arrays in order, and leaves one scattered write for a row.
Table::Table(const Call& call, const Visible* ranked, Index count, Array<const float> splats,
             const std::vector<Column<const float>>& values)
    : width_(kSplat + static_cast<Index>(values.size())),
      first_column_(call.integer("has_bounds") != 0 ? kSplat : 0),
      boxes_(Lookup::is_given(call) ? ranked : nullptr),
      rows_(count * width_) {
  constexpr Index kTask = 4096, kAhead = 16;
  const Scratch<std::int32_t> rank_of(splats.shape[0]);
  parallel_fill(call, Array<std::int32_t>{rank_of.data(), nullptr, splats.shape[0]}, -1);
  parallel_ranges(call, count, 16 * kTask, [&](Index begin, Index end) {
    for (Index rank = begin; rank < end; ++rank) rank_of[ranked[rank].id] = static_cast<std::int32_t>(rank);
  });
  parallel_ranges(call, splats.shape[0], kTask, [&](Index begin, Index end) {
    std::int32_t ids[kTask];
    Index found = 0;
    for (Index id = begin; id < end; ++id) ids[found] = static_cast<std::int32_t>(id), found += rank_of[id] >= 0;
    for (Index i = 0; i < found; ++i) {
      const std::int32_t* later = &rank_of[ids[std::min(i + kAhead, found - 1)]];
      for (Index at = 0; at < width_; at += kLine) __builtin_prefetch(row(*later) + at, 1);
      __builtin_prefetch(row(*later) + width_ - 1, 1);
      float* to = &rows_[rank_of[ids[i]] * width_];
      std::memcpy(to, &splats[Index{ids[i]} * kSplat], sizeof(float) * kSplat);
      to += kSplat;
      for (const Column<const float>& column : values) *to++ = column[ids[i]];
    }
  });
}

void read_chunk(const Thresholds& thresholds, const Tile& tile, const Table& table, const std::int32_t* ranks,
                Index count, Chunk& chunk) {
  if (const Visible* boxes = table.boxes()) {
    for (Index entry = 0; entry < count; ++entry) chunk.set_reach(entry, blocks_in_box(tile, boxes[ranks[entry]]));
    return;
  }
  chunk.read(
      count, [&](Index entry) { return table.row(ranks[entry]); },
      [&](const Splat& splat) { return reached_blocks(thresholds, tile, splat); });
}

}  // namespace jaxgs

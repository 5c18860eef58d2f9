// Sums of bilinear samples, and their gradients. The table's gradient and the samples' are separate kernels, so that
// XLA drops one that nobody asks for. Every sum is made by one thread, in the order of the samples.
#include <algorithm>

#include "_native/kernels.h"
#include "corners.h"
#include "groups.h"

namespace jaxgs {
namespace sampling {
namespace {

constexpr Index kBlocksPerTask = 8;

// Runs work(item, begin, end) over ranges of `size` that cover `count` rows of each item.
void each_range(const Call& call, Index batch, Index count, Index size,
                const std::function<void(Index, Index, Index)>& work) {
  const Index ranges = divide_up(count, size);
  parallel(call, batch * ranges, [&](Index task) {
    const Index begin = task % ranges * size;
    work(task / ranges, begin, std::min(count, begin + size));
  });
}

// The table as [batch, groups, rows + 1], where the last row is zeros.
template <typename Group>
class Table {
 public:
  const Layout layout;
  const Index groups;

  explicit Table(const Call& call)
      : layout(call, call.input<float>("table").shape),
        groups(divide_up(layout.channels, kWidth<Group>)),
        values_(layout.batch * groups * (layout.rows + 1)) {
    const float* table = call.input<float>("table").data;
    each_range(call, layout.batch, layout.rows, 2 * kBlock, [&](Index item, Index begin, Index end) {
      for (Index group = 0; group < groups; ++group) {
        read(table, layout, {item, group, begin, end - begin}, rows(item, group) + begin);
        if (end == layout.rows) rows(item, group)[end] = Group{};
      }
    });
  }

  Group* rows(Index item, Index group) const { return &values_[(item * groups + group) * (layout.rows + 1)]; }

 private:
  Scratch<Group> values_;
};

template <typename Group>
void forward(const Call& call) {
  const Table<Group> table(call);
  const Samples samples(call);
  const auto sums = call.output<float>("sums");
  const Layout results(call, sums.shape);
  each_range(call, results.batch, results.rows, kBlocksPerTask * samples.block,
             [&](Index item, Index begin, Index end) {
               const Corners corners(samples, table.layout.rows);
               const Index per_result = samples.per_result;
               Group block[kBlock];
               for (Index first = begin; first < end; first += samples.block) {
                 const Index count = std::min(samples.block, end - first);
                 corners.find(item, first, count);
                 for (Index group = 0; group < table.groups; ++group) {
                   const Group* values = table.rows(item, group);
                   const std::uint32_t* row = corners.rows();
                   const float* weight = corners.weights();
                   for (Index result = 0; result < count; ++result) {
                     Group sum{};
                     for (Index sample = 0; sample < per_result; ++sample, row += 4, weight += 4) {
                       sum += (weight[0] * values[row[0]] + weight[1] * values[row[1]]) +
                              (weight[2] * values[row[2]] + weight[3] * values[row[3]]);
                     }
                     block[result] = sum;
                   }
                   write(block, results, {item, group, first, count}, sums.data);
                 }
               }
             });
}

// A thread owns one group of channels of one item.
template <typename Group>
void table_gradient(const Call& call) {
  const Samples samples(call);
  const auto d_sums = call.input<float>("d_sums");
  const auto d_table = call.output<float>("d_table");
  const Layout table(call, d_table.shape), results(call, d_sums.shape);
  const Index groups = divide_up(table.channels, kWidth<Group>);
  parallel(call, table.batch * groups, [&](Index task) {
    const Index item = task / groups, group = task % groups, per_result = samples.per_result;
    const Corners corners(samples, table.rows);
    const Scratch<Group> scratch(table.rows + 1);
    Group* d_rows = scratch.data();
    std::fill_n(d_rows, table.rows + 1, Group{});
    Group block[kBlock];
    for (Index first = 0; first < results.rows; first += samples.block) {
      const Index count = std::min(samples.block, results.rows - first);
      corners.find(item, first, count);
      read(d_sums.data, results, {item, group, first, count}, block);
      const std::uint32_t* row = corners.rows();
      const float* weight = corners.weights();
      for (Index result = 0; result < count; ++result) {
        const Group d_sum = block[result];
        for (Index sample = 0; sample < per_result; ++sample, row += 4, weight += 4) {
          for (int corner = 0; corner < 4; ++corner) d_rows[row[corner]] += weight[corner] * d_sum;
        }
      }
    }
    for (Index first = 0; first < table.rows; first += kBlock) {
      write(d_rows + first, table, {item, group, first, std::min(kBlock, table.rows - first)}, d_table.data);
    }
  });
}

// The sum of each vector's lanes.
template <typename Group>
JAXGS_INLINE Quad totals(Group a, Group b, Group c, Group d) {
  if constexpr (kWidth<Group> == kLanes) {
    return sum_lanes(a, b, c, d);
  } else {
    const auto pairs = [](Quad u, Quad v) { return Quad{u[0], u[2], v[0], v[2]} + Quad{u[1], u[3], v[1], v[3]}; };
    return pairs(pairs(a, b), pairs(c, d));
  }
}

// Writes the gradients of `count` samples from `first` on. `products` has, for each of their corners, the dot product
// of its row and its result's cotangent.
void write_gradients(const Samples& samples, Index first, Index count, const float* products, float* d_positions,
                     float* d_weights) {
  samples.each_vector(first, count, [&](Index done, const Located& at) JAXGS_LAMBDA {
    Floats of[4];
    load_transposed(products + 4 * done, 4, of);
    for (int corner = 0; corner < 4; ++corner) {  // an infinite cotangent has made NaN of the zeros outside
      of[corner] = only(at.x.inside[corner % 2] & at.y.inside[corner / 2], of[corner]);
    }
    const Floats above = of[0] * at.x.weight(0) + of[1] * at.x.weight(1);
    const Floats below = of[2] * at.x.weight(0) + of[3] * at.x.weight(1);
    const Floats d_x = at.weight * ((of[1] - of[0]) * at.y.weight(0) + (of[3] - of[2]) * at.y.weight(1));
    const Floats d_y = at.weight * (below - above);
    const Index left = count - done;
    float* pairs = d_positions + 2 * (first + done);
    store_some(shuffle<ByTurns<0>>(d_x, d_y), pairs, 2 * left);
    if (2 * left > kLanes) store_some(shuffle<ByTurns<1>>(d_x, d_y), pairs + kLanes, 2 * left - kLanes);
    if (d_weights != nullptr)
      store_some(above * at.y.weight(0) + below * at.y.weight(1), d_weights + first + done, left);
  });
}

template <typename Group>
void position_gradient(const Call& call) {
  const Table<Group> table(call);
  const Samples samples(call);
  const auto d_sums = call.input<float>("d_sums");
  float* d_positions = call.output<float>("d_positions").data;
  float* d_weights = samples.weights.data != nullptr ? call.output<float>("d_weights").data : nullptr;
  const Layout results(call, d_sums.shape);
  each_range(call, results.batch, results.rows, kBlocksPerTask * samples.block,
             [&](Index item, Index begin, Index end) {
               const Corners corners(samples, table.layout.rows);
               const Index per_result = samples.per_result, capacity = samples.block * per_result + kLanes;
               const Scratch<Quad> products(capacity);
               Group block[kBlock];
               for (Index first = begin; first < end; first += samples.block) {
                 const Index count = std::min(samples.block, end - first);
                 corners.find(item, first, count);
                 std::fill_n(products.data(), capacity, Quad{});
                 for (Index group = 0; group < table.groups; ++group) {
                   read(d_sums.data, results, {item, group, first, count}, block);
                   const Group* values = table.rows(item, group);
                   const std::uint32_t* row = corners.rows();
                   Quad* product = products.data();
                   for (Index result = 0; result < count; ++result) {
                     const Group d_sum = block[result];
                     for (Index sample = 0; sample < per_result; ++sample, row += 4) {
                       *product++ += totals(d_sum * values[row[0]], d_sum * values[row[1]], d_sum * values[row[2]],
                                            d_sum * values[row[3]]);
                     }
                   }
                 }
                 write_gradients(samples, (item * results.rows + first) * per_result, count * per_result,
                                 reinterpret_cast<const float*>(products.data()), d_positions, d_weights);
               }
             });
}

bool fits_a_quad(const Call& call, std::string_view array) {
  return Layout(call, call.input<float>(array).shape).channels <= kWidth<Quad>;
}

}  // namespace
}  // namespace sampling

JAXGS_KERNEL(sample_forward) {
  if (sampling::fits_a_quad(call, "table")) return sampling::forward<Quad>(call);
  sampling::forward<Floats>(call);
}

JAXGS_KERNEL(sample_table_gradient) {
  if (sampling::fits_a_quad(call, "d_sums")) return sampling::table_gradient<Quad>(call);
  sampling::table_gradient<Floats>(call);
}

JAXGS_KERNEL(sample_position_gradient) {
  if (sampling::fits_a_quad(call, "table")) return sampling::position_gradient<Quad>(call);
  sampling::position_gradient<Floats>(call);
}

}  // namespace jaxgs

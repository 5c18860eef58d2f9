// Runs every kernel from several callers at once, for ThreadSanitizer. Plain threads stand in for XLA's pool.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "call.h"

extern "C" void jaxgs_run(std::string_view kernel, jaxgs::Call& call);

namespace {

using jaxgs::Buffer;
using jaxgs::Index;
using Buffers = std::vector<Buffer>;

class Caller final : public jaxgs::Call {
 public:
  Caller() { threads = 4; }

  double number(std::string_view name) const override { return settings_.at(std::string(name)); }
  void schedule(std::function<void()> task) const override { helpers_.emplace_back(std::move(task)); }
  void fail(bool /*out_of_memory*/, const char* message) override { std::puts(message), std::abort(); }

  template <typename T = float>
  Buffer array(std::vector<Index> shape, double low = 0, double high = 0) {
    Index size = 1;
    for (const Index side : shapes_.emplace_back(std::move(shape))) size *= side;
    std::vector<char>& bytes = memory_.emplace_back(size * sizeof(T));
    std::uniform_real_distribution<double> uniform(low, high);
    for (Index i = 0; i < size; ++i) reinterpret_cast<T*>(bytes.data())[i] = static_cast<T>(uniform(random_));
    return {{bytes.data(), shapes_.back().data(), static_cast<Index>(bytes.size())}, sizeof(T)};
  }

  template <typename T>
  Buffer listed(std::vector<T> values) {
    const Buffer buffer = array<T>({static_cast<Index>(values.size())});
    std::copy(values.begin(), values.end(), buffer.as<T>().data);
    return buffer;
  }

  Buffers run(std::string_view kernel, Buffers from, Buffers to) {
    inputs = std::move(from), outputs = std::move(to);
    jaxgs_run(kernel, *this);
    for (std::thread& helper : helpers_) helper.join();
    helpers_.clear();
    return outputs;
  }

 private:
  const std::map<std::string, double> settings_ = {
      {"model", 0},        {"width", 100},       {"height", 70},      {"near", 0.01},    {"far", 100},
      {"sh_degree", 1},    {"antialias", 1},     {"alpha_min", 4e-3}, {"capacity", 2e4}, {"strip_alpha_min", 0.01},
      {"tile_stop", 0.01}, {"pixel_stop", 1e-4}, {"float_ids", 0},    {"intervals", 0},  {"reversed", 0},
      {"x_low", 0},        {"x_size", 0.1},      {"x_count", 10},     {"y_low", 0},      {"y_size", 0.1},
      {"y_count", 10},     {"z_low", 0},         {"z_size", 0.01},    {"z_count", 100},  {"c1", 1e-4},
      {"c2", 9e-4}};
  mutable std::vector<std::thread> helpers_;
  std::deque<std::vector<Index>> shapes_;
  std::deque<std::vector<char>> memory_;
  std::mt19937 random_;
};

Buffers operator+(Buffers a, const Buffers& b) { return a.insert(a.end(), b.begin(), b.end()), a; }

void render(Caller& c) {
  constexpr Index n = 20000, h = 70, w = 100;
  const auto fields = [&] {
    return Buffers{c.array({n, 3}, -1, 1), c.array({n, 4}, -1, 1), c.array({n, 3}, -5, -3), c.array({n}, -4, 1),
                   c.array({n, 4, 3}, 0, 1)};
  };
  const Buffers scene = fields() + Buffers{c.listed<float>({1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 0, 0, 0, 1}),
                                           c.listed<float>({99, 0, 50, 0, 99, 35, 0, 0, 1})};
  const Buffers flat = c.run("project_forward", scene + Buffers{c.array<bool>({0})},
                             {c.array({n, 6}), c.array({n, 3}), c.array({n}), c.array({n, 2})});
  const Buffers drawn = c.run("rasterize_forward", {flat[0], flat[2], flat[1]},
                              {c.array<int>({n, 4}), c.array<int>({}), c.array<int>({96, 128}), c.array({h, w, 1}),
                               c.array({h, w, 1}), c.array({h, w, 3})});
  const Buffers pulled =
      c.run("rasterize_backward", {drawn[0], drawn[1], drawn[2], drawn[3], flat[0], drawn[4], flat[1], drawn[5]},
            {c.array({n, 6}), c.array({n, 2}), c.array({n, 3})});
  c.run("project_backward", scene + Buffers{flat[3], pulled[0], pulled[2], flat[2]},
        fields() + Buffers{c.array({4, 4}), c.array({3, 3})});
  c.run("ssim", {drawn[5], c.array({h, w, 3}, 0, 1), c.array({11}, 0, 0.2)}, {c.array({3}), c.array({h, w, 3})});
}

void composite(Caller& c) {
  const auto plane = [&](double value) { return c.array({4, 64}, value, value); };
  const Buffers work = {c.array({4, 2, 64}, 0, 1), c.array<int>({4000}, 0, 500), c.listed<int>({0, 1000, 2000, 3000}),
                        c.listed<int>({1000, 2000, 3000, 4000}), c.array({500, 9}, -3, 0)};
  const Buffers drawn = c.run("composite_forward", work + Buffers{c.array({4, 3, 64}), plane(1)},
                              {c.array({4, 3, 64}), plane(0), c.array<int>({4, 64})});
  c.run("composite_backward", work + Buffers{drawn[0], drawn[1], plane(0), drawn[2], c.array({500, 9})},
        {plane(0), plane(0), c.array({500, 9})});
}

void sort_and_perceive(Caller& c) {
  c.run("sort_rows",
        {c.array<int>({4}, 0, 5000), c.listed<int>({0, 5000, 10000, 15000}), c.array({4, 5000}, -1, 1),
         c.array<int>({4, 5000})},
        {c.array<int>({20000})});

  constexpr Index n = 70000;
  const Buffers frustum = {c.array({900}, 0, 1),      c.array({300, 13}, 0, 1),  c.array<int>({n}, 0, 900),
                           c.array<int>({n}, 0, 300), c.array<int>({n}, 0, 600), c.array<int>({0}),
                           c.array<int>({0})};
  const Buffers grid = c.run("bev_pool_forward", frustum, {c.array({2, 13, 300})});
  c.run("bev_pool_backward", frustum + grid, {c.array({900}), c.array({300, 13})});

  const Buffer points = c.array({n, 4}, 0, 1.1);
  c.run("voxelize", {points, points},
        {c.array<int>({}), c.array({20000, 4, 4}), c.array<int>({20000, 3}), c.array<int>({20000}), c.array<int>({n})});
}

}  // namespace

int main() {
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; ++i) {
    callers.emplace_back([] {
      Caller caller;
      render(caller), composite(caller), sort_and_perceive(caller);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

// Runs every kernel without XLA, whose pool is replaced by plain threads.
//
// With no argument several callers run at once, for ThreadSanitizer. With a folder, one caller writes all outputs
// there, so that those of two builds can be compared.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "_native/call.h"

extern "C" void jaxgs_run(std::string_view kernel, jaxgs::Call& call);

namespace {

using jaxgs::Buffer;
using jaxgs::Index;
using Buffers = std::multimap<std::string, Buffer>;

class Caller final : public jaxgs::Call {
 public:
  explicit Caller(std::string folder) : folder_(std::move(folder)) { threads = 4; }

  double number(std::string_view name) const override { return settings_.at(std::string(name)); }
  void set(const std::string& name, double value) { settings_.at(name) = value; }
  void add(const std::string& name, double value) { settings_.emplace(name, value); }
  void schedule(std::function<void()> task) const override { helpers_.emplace_back(std::move(task)); }
  void fail(bool /*out_of_memory*/, const char* message) override { std::puts(message), std::abort(); }

  template <typename T = float>
  Buffer array(std::vector<Index> shape, double low = 0, double high = 0) {
    Index size = 1;
    for (const Index side : shapes_.emplace_back(std::move(shape))) size *= side;
    std::vector<char>& bytes = memory_.emplace_back(size * sizeof(T));
    // Compilers evaluate arguments in different orders, so an array's values must not depend on earlier arrays.
    std::mt19937 random(size + std::lround(100 * (high - 7 * low)));
    std::uniform_real_distribution<double> uniform(low, high);
    for (Index i = 0; i < size; ++i) reinterpret_cast<T*>(bytes.data())[i] = static_cast<T>(uniform(random));
    return {{bytes.data(), shapes_.back().data(), static_cast<Index>(bytes.size())}, sizeof(T), {}};
  }

  template <typename T>
  Buffer listed(std::vector<T> values) {
    const Buffer buffer = array<T>({static_cast<Index>(values.size())});
    std::copy(values.begin(), values.end(), buffer.as<T>().data);
    return buffer;
  }

  std::map<std::string, Buffer> run(std::string_view kernel, const Buffers& from, const Buffers& to) {
    inputs = named(from), outputs = named(to);
    jaxgs_run(kernel, *this);
    for (std::thread& helper : helpers_) helper.join();
    helpers_.clear();
    for (const auto& [name, buffer] : folder_.empty() ? Buffers{} : to) {
      std::ofstream(folder_ + "/" + std::string(kernel) + "." + name, std::ios::binary | std::ios::app)
          .write(buffer.bytes.data, buffer.bytes.size);
    }
    return {to.begin(), to.end()};
  }

 private:
  static std::vector<Buffer> named(const Buffers& buffers) {
    std::vector<Buffer> list;
    for (const auto& [name, buffer] : buffers) list.push_back({buffer.bytes, buffer.item_size, name});
    return list;
  }

  std::map<std::string, double> settings_ = {{"model", 0},
                                             {"width", 100},
                                             {"height", 70},
                                             {"near", 0.01},
                                             {"far", 100},
                                             {"blur", 0.3},
                                             {"sh_degree", 1},
                                             {"antialias", 1},
                                             {"alpha_min", 4e-3},
                                             {"capacity", 2e4},
                                             {"strip_alpha_min", 0.01},
                                             {"tile_stop", 0.01},
                                             {"pixel_stop", 1e-4},
                                             {"float_ids", 0},
                                             {"intervals", 0},
                                             {"reversed", 0},
                                             {"x_low", 0},
                                             {"x_size", 0.1},
                                             {"x_count", 10},
                                             {"y_low", 0},
                                             {"y_size", 0.1},
                                             {"y_count", 10},
                                             {"z_low", 0},
                                             {"z_size", 0.01},
                                             {"z_count", 100},
                                             {"c1", 1e-4},
                                             {"c2", 9e-4},
                                             {"cutoff", 3},
                                             {"distortion_terms", 0},
                                             {"rolling", 0},
                                             {"primitive", 0},
                                             {"surfaces", 0},
                                             {"has_bounds", 0},
                                             {"ssim_weight", -0.2},
                                             {"l1_weight", 0.8}};
  mutable std::vector<std::thread> helpers_;
  std::deque<std::vector<Index>> shapes_;
  std::deque<std::vector<char>> memory_;
  std::string folder_;
};

Buffers operator+(Buffers a, const Buffers& b) { return a.insert(b.begin(), b.end()), a; }

void render(Caller& c) {
  constexpr Index n = 20000, h = 70, w = 100;
  const auto fields = [&](const std::string& prefix) {
    return Buffers{{prefix + "means", c.array({n, 3}, -1, 1)},
                   {prefix + "quats", c.array({n, 4}, -1, 1)},
                   {prefix + "log_scales", c.array({n, 3}, -5, -3)},
                   {prefix + "opacity_logits", c.array({n}, -4, 1)},
                   {prefix + "sh", c.array({n, 4, 3}, 0, 1)}};
  };
  const Buffers scene =
      fields("") + Buffers{{"viewmat", c.listed<float>({1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 0, 0, 0, 1})},
                           {"intrinsics", c.listed<float>({99, 0, 50, 0, 99, 35, 0, 0, 1})}};
  auto flat = c.run(
      "project_forward", scene,
      {{"splats", c.array({n, 6})}, {"colors", c.array({n, 3})}, {"depths", c.array({n})}, {"radii", c.array({n, 2})}});
  const Buffers splats = {{"bounds", flat["splats"]}, {"depths", flat["depths"]}};
  const Buffers saved = {{"ranked", c.array<int>({n, 4})},
                         {"visible", c.array<int>({})},
                         {"taken", c.array<int>({96, 128})},
                         {"at_median", c.array<int>({96, 128})},
                         {"transmittance", c.array({h, w, 1})}};
  std::map<std::string, Buffer> drawn, sums;
  for (const bool surfaces : {true, false}) {
    c.set("surfaces", surfaces);
    Buffers table = splats, pictures = {{"alpha", c.array({h, w, 1})}, {"images", c.array({h, w, 3})}};
    if (surfaces) table.emplace("columns", c.array({n, 1}, 1, 2));
    if (surfaces) pictures.emplace("statistics", c.array({h, w, 3}));
    table.emplace("columns", flat["colors"]);
    drawn = c.run("rasterize_forward", table, saved + pictures);
    Buffers cotangents = {{"d_transmittance", drawn["alpha"]}, {"d_images", drawn["images"]}};
    if (surfaces) cotangents.emplace("d_statistics", c.array({h, w, 4}, 0, 1));
    sums = c.run("rasterize_backward", table + saved + cotangents,
                 {{"d_splats", c.array({n, 6})},
                  {"d_depths", c.array({n})},
                  {"absolute", c.array({n, 2})},
                  {"d_values", c.array({n, 3})}});

    Buffers tangents = {{"d_columns", c.array({2, n, 6}, -1, 1)}};
    Buffers d_pictures = {{"d_alpha", c.array({2, h, w, 1})}, {"d_transmittance", c.array({2, h, w, 1})}};
    if (surfaces) tangents.emplace("d_columns", c.array({2, n, 1}, -1, 1));
    if (surfaces) d_pictures.emplace("d_statistics", c.array({2, h, w, 3}));
    tangents.emplace("d_columns", c.array({2, n, 3}, -1, 1));
    d_pictures.emplace("d_images", c.array({2, h, w, 3}));
    c.run("rasterize_forward", table + tangents, saved + pictures + d_pictures);
  }
  const Buffers wide = splats + Buffers{{"features", c.array({n, 83}, 0, 1)}};
  const Buffer feature_image = c.array({h, w, 83});
  c.run("rasterize_forward", wide, saved + Buffers{{"alpha", c.array({h, w, 1})}, {"feature_image", feature_image}});
  c.run("rasterize_backward", wide + saved + Buffers{{"d_feature_image", feature_image}},
        {{"d_splats", c.array({n, 6})}, {"d_features", c.array({n, 83})}});
  c.run("project_backward",
        scene + Buffers{{"radii", flat["radii"]},
                        {"d_splats", sums["d_splats"]},
                        {"d_colors", sums["d_values"]},
                        {"d_depths", flat["depths"]}},
        fields("d_") + Buffers{{"d_camera", c.array({18})}});
  const Buffers activated = scene + Buffers{{"scales", c.array({n, 3}, 0.01, 0.05)}, {"opacities", c.array({n}, 0, 1)}};
  const auto on_screen = [&](const std::string& prefix) {
    return Buffers{{prefix + "screen_means2d", c.array({n, 2}, 0, 1)},
                   {prefix + "screen_conics", c.array({n, 3}, 0, 1)},
                   {prefix + "screen_depths", c.array({n}, 0, 1)},
                   {prefix + "screen_opacities", c.array({n}, 0, 1)}};
  };
  auto seen = c.run("projection_stage_forward", activated, on_screen("") + Buffers{{"screen_radii", c.array({n, 2})}});
  c.run("projection_stage_backward", activated + on_screen("d_") + Buffers{{"radii", seen["screen_radii"]}},
        {{"d_means", c.array({n, 3})},
         {"d_quats", c.array({n, 4})},
         {"d_scales", c.array({n, 3})},
         {"d_opacities", c.array({n})},
         {"d_camera", c.array({18})}});
  const Buffers rays = scene + Buffers{{"directions", c.array({n, 3}, -1, 1)}};
  auto shades = c.run("harmonics_stage_forward", rays, {{"sums", c.array({n, 3})}});
  c.run("harmonics_stage_backward", rays + Buffers{{"d_sums", shades["sums"]}},
        {{"d_sh", c.array({n, 4, 3})}, {"d_directions", c.array({n, 3})}});
  c.run("contributions", splats + Buffers{{"columns", c.array({n, 1}, 1, 2)}, {"values", drawn["images"]}},
        {{"total", c.array({n})}, {"peak", c.array({n})}, {"top", c.array<int>({h, w})}, {"lifted", c.array({n, 3})}});
  c.run("ssim", {{"image", drawn["images"]}, {"other", c.array({h, w, 3}, 0, 1)}, {"taps", c.array({11}, 0, 0.2)}},
        {{"sums", c.array({3})}, {"d_image", c.array({h, w, 3})}});
}

// Ray Gaussians with all six planes, first in the true image and then in a list's made-up one.
void render_rays(Caller& c) {
  constexpr Index n = 5000, h = 36, w = 50, bands = h / 4, cells = 10;
  c.set("primitive", 2), c.set("surfaces", 1), c.set("has_bounds", 1), c.set("capacity", 2000);
  auto flat = c.run("project_forward",
                    {{"means", c.array({n, 3}, -1, 1)},
                     {"quats", c.array({n, 4}, -1, 1)},
                     {"log_scales", c.array({n, 3}, -4, -2)},
                     {"opacity_logits", c.array({n}, -4, 1)},
                     {"sh", c.array({n, 4, 3}, 0, 1)},
                     {"viewmat", c.listed<float>({1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 0, 0, 0, 1})},
                     {"intrinsics", c.listed<float>({50, 0, 25, 0, 50, 18, 0, 0, 1})}},
                    {{"splats", c.array({n, 13})},
                     {"colors", c.array({n, 3})},
                     {"depths", c.array({n})},
                     {"radii", c.array({n, 2})},
                     {"bounds", c.array({n, 6})}});
  Buffers table = {{"bounds", flat["bounds"]}, {"depths", flat["depths"]}};
  for (const Buffer& columns : {flat["splats"], c.array({n, 1}, 1, 2), flat["colors"]})
    table.emplace("columns", columns);
  Buffers gradients = {{"d_splats", c.array({n, 13})}, {"d_depths", c.array({n})}, {"absolute", c.array({n, 3})}};
  Buffers tangents = {{"d_columns", c.array({2, n, 17}, -1, 1)}};
  const Buffer positions = c.array({2, h * w + 16}, 0, h);
  for (Index plane = 0; plane < 6; ++plane) {
    const Buffer numbers = c.array({h, w}, plane == 2, 1);
    for (Index at = 0; at < h * w && plane < 2; ++at) numbers.as<float>()[at] += plane == 0 ? at % w : at / w;
    table.emplace("rays", numbers);
    gradients.emplace("d_rays", c.array({h, w}));
    tangents.emplace("d_rays", c.array({2, h, w}, -1, 1));
  }
  const Buffer above = c.array<int>({cells + 1}), left = c.array<int>({bands, cells + 1});
  for (int cell = 0; cell <= cells; ++cell) {
    above.as<int>()[cell] = h * w * cell / cells;
    for (Index band = 0; band < bands; ++band) left.as<int>()[band * (cells + 1) + cell] = 2 * w * cell * cell / 50;
  }
  const Buffers lookup = {{"lookup_axes", c.listed<float>({0, w, 0.2F, 0, h, 0.25F})},
                          {"lookup_above", above},
                          {"lookup_left", left},
                          {"lookup_positions", positions}};
  const Buffers saved = {{"ranked", c.array<int>({n, 4})},
                         {"visible", c.array<int>({})},
                         {"taken", c.array<int>({64, 64})},
                         {"at_median", c.array<int>({64, 64})},
                         {"transmittance", c.array({h, w, 1})}};
  const Buffers pictures = {{"alpha", c.array({h, w, 1})}, {"images", c.array({h, w, 3})}};
  for (const Buffers& layers : {table, table + lookup}) {
    auto drawn = c.run("rasterize_forward", layers, saved + pictures + Buffers{{"statistics", c.array({h, w, 1})}});
    const Buffers cotangents = {{"d_images", drawn["images"]}, {"d_statistics", c.array({h, w, 2}, 0, 1)}};
    c.run("rasterize_backward", layers + saved + cotangents, gradients);
  }
  c.run("rasterize_forward", table + tangents,
        saved + pictures +
            Buffers{{"statistics", c.array({h, w, 3})},
                    {"d_alpha", c.array({2, h, w, 1})},
                    {"d_transmittance", c.array({2, h, w, 1})},
                    {"d_statistics", c.array({2, h, w, 3})},
                    {"d_images", c.array({2, h, w, 3})}});
}

void composite(Caller& c) {
  const auto plane = [&](double value) { return c.array({4, 64}, value, value); };
  const Buffers work = {{"coords", c.array({4, 2, 64}, 0, 1)},
                        {"ids", c.array<int>({4000}, 0, 500)},
                        {"starts", c.listed<int>({0, 1000, 2000, 3000})},
                        {"ends", c.listed<int>({1000, 2000, 3000, 4000})},
                        {"table", c.array({500, 9}, -3, 0)}};
  const Buffers after = {{"transmittance", plane(0)}, {"taken", c.array<int>({4, 64})}};
  auto drawn = c.run("composite_forward", work + Buffers{{"image", c.array({4, 3, 64})}, {"transmittance", plane(1)}},
                     after + Buffers{{"image", c.array({4, 3, 64})}});
  c.run("composite_backward",
        work + after + Buffers{{"d_image", drawn["image"]}, {"behind", plane(0)}, {"sums", c.array({500, 9})}},
        {{"transmittance", plane(0)}, {"behind", plane(0)}, {"sums", c.array({500, 9})}});
}

void sort_and_perceive(Caller& c) {
  c.run("sort_rows",
        {{"counts", c.array<int>({4}, 0, 5000)},
         {"starts", c.listed<int>({0, 5000, 10000, 15000})},
         {"depths", c.array({4, 5000}, -1, 1)},
         {"ids", c.array<int>({4, 5000})}},
        {{"packed", c.array<int>({20000})}});

  constexpr Index n = 70000;
  const Buffers frustum = {{"depth", c.array({900}, 0, 1)},
                           {"feat", c.array({300, 13}, 0, 1)},
                           {"ranks_depth", c.array<int>({n}, 0, 900)},
                           {"ranks_feat", c.array<int>({n}, 0, 300)},
                           {"ranks_bev", c.array<int>({n}, 0, 600)}};
  auto pooled = c.run("bev_pool_forward", frustum, {{"grid", c.array({2, 13, 1, 15, 20})}});
  c.run("bev_pool_backward", frustum + Buffers{{"d_grid", pooled["grid"]}},
        {{"d_depth", c.array({900})}, {"d_feat", c.array({300, 13})}});

  const Buffer points = c.array({n, 4}, 0, 1.1);
  c.run("voxelize", {{"positions", points}, {"points", points}},
        {{"voxel_num", c.array<int>({})},
         {"voxels", c.array({20000, 4, 4})},
         {"coors", c.array<int>({20000, 3})},
         {"num_points", c.array<int>({20000})},
         {"slots", c.array<int>({n})}});
}

void occupy(Caller& c) {
  constexpr Index n = 9000;
  const auto fields = [&](const std::string& prefix) {
    return Buffers{{prefix + "means", c.array({n, 3}, 0, 1)},
                   {prefix + "quats", c.array({n, 4}, -1, 1)},
                   {prefix + "scales", c.array({n, 3}, 0.01, 0.05)},
                   {prefix + "opacities", c.array({n}, 0, 1)},
                   {prefix + "features", c.array({n, 5}, 0, 1)}};
  };
  const Buffers gaussians = fields("");
  auto summed = c.run("occupancy_forward", gaussians, {{"grid", c.array({5, 100, 10, 10})}});
  c.run("occupancy_backward", gaussians + Buffers{{"d_grid", summed["grid"]}}, fields("d_"));
}

void sample_and_scatter(Caller& c) {
  constexpr Index n = 3001;
  c.add("heads", 1), c.add("channels_first", 1);
  const Buffer sizes = c.array<int>({1, 2});
  sizes.as<int>()[0] = 29, sizes.as<int>()[1] = 31;
  for (const Index channels : {3, 18}) {
    const Buffers samples = {
        {"positions", c.array({2, n, 1, 1, 2}, -3, 33)}, {"weights", c.array({2, n, 1, 1}, 0, 1)}, {"sizes", sizes}};
    const Buffers table = {{"table", c.array({2, channels, 899}, 0, 1)}};
    auto sampled = c.run("sample_forward", samples + table, {{"sums", c.array({2, channels, n})}});
    const Buffers cotangent = {{"d_sums", sampled["sums"]}};
    c.run("sample_table_gradient", samples + cotangent, {{"d_table", c.array({2, channels, 899})}});
    c.run("sample_position_gradient", samples + table + cotangent,
          {{"d_positions", c.array({2, n, 1, 1, 2})}, {"d_weights", c.array({2, n, 1, 1})}});
  }
  c.run("number_voxels", {{"coors", c.array<int>({70000, 3}, -2, 30)}},
        {{"coors", c.array<int>({20000, 3})},
         {"num_points", c.array<int>({20000})},
         {"voxel_num", c.array<int>({})},
         {"point_to_voxel", c.array<int>({70000})}});
}

void run_all(const char* folder) {
  Caller caller(folder);
  render(caller), composite(caller), sort_and_perceive(caller), occupy(caller), sample_and_scatter(caller);
  render_rays(caller);
}

}  // namespace

int main(int count, char** arguments) {
  if (count > 1) return run_all(arguments[1]), 0;
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; ++i) callers.emplace_back(run_all, "");
  for (std::thread& caller : callers) caller.join();
}

// The handler that XLA calls. It runs on any processor, and passes each call on to the variant in use.
#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "call.h"
#include "pages.h"
#include "xla/ffi/api/ffi.h"

namespace jaxgs {
namespace {

namespace ffi = xla::ffi;

std::atomic<Entry> variant{nullptr};

// Takes the buffer's name off the front of `names`, in which a space follows each.
Buffer describe(const ffi::AnyBuffer& buffer, std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(' '));
  names = names.substr(std::min(name.size() + 1, names.size()));
  const auto size = static_cast<Index>(buffer.size_bytes());
  return {{static_cast<char*>(buffer.untyped_data()), buffer.dimensions().begin(), size},
          ffi::ByteWidth(buffer.element_type()),
          name};
}

// One item of a buffer whose first axes are those of a batch with the shape `batch`. Along an axis of length 1, all
// items share their data.
Buffer item_of(Buffer buffer, const std::vector<Index>& batch, Index item) {
  Index place = 0, items = 1;
  for (std::size_t axis = batch.size(); axis-- > 0; item /= batch[axis]) {
    const Index length = buffer.bytes.shape[axis];
    place += item % length * items;
    items *= length;
  }
  buffer.bytes.shape += batch.size();
  buffer.bytes.size /= items;
  buffer.bytes.data += place * buffer.bytes.size;
  return buffer;
}

class XlaCall final : public Call {
 public:
  ffi::Error error = ffi::Error::Success();

  XlaCall(ffi::ThreadPool* pool, const ffi::Dictionary* settings) : pool_(pool), settings_(settings) {}

  double number(std::string_view name) const override {
    auto setting = settings_->get<double>(name);
    if (!setting.has_value()) throw std::invalid_argument("no setting " + std::string(name));
    return *setting;
  }
  void schedule(std::function<void()> task) const override { pool_->Schedule(std::move(task)); }
  void fail(bool out_of_memory, const char* message) override {
    error = {out_of_memory ? ffi::ErrorCode::kResourceExhausted : ffi::ErrorCode::kInvalidArgument, message};
  }

 private:
  ffi::ThreadPool* pool_;
  const ffi::Dictionary* settings_;
};

ffi::Error handle(ffi::ThreadPool pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                  ffi::Dictionary settings) try {
  XlaCall call(&pool, &settings);
  call.threads = pool.num_threads();
  auto input_names = settings.get<std::string_view>("inputs"), output_names = settings.get<std::string_view>("outputs");
  auto rank = settings.get<double>("rank");  // of the first output, without the axes that `vmap` put in front
  if (!input_names.has_value() || !output_names.has_value() || !rank.has_value()) {
    return ffi::Error::InvalidArgument("this program was made with another release of jaxgs: trace it again");
  }
  std::vector<Buffer> all_inputs, all_outputs;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    all_inputs.push_back(describe(*inputs.get<ffi::AnyBuffer>(i), *input_names));
  for (std::size_t i = 0; i < outputs.size(); ++i)
    all_outputs.push_back(describe(**outputs.get<ffi::AnyBuffer>(i), *output_names));
  for (const Buffer& output : all_outputs) prefer_huge_pages(output.bytes.data, output.bytes.size);

  // The loop over a batch is here because one in XLA would copy each item in and out.
  const auto shape = (*outputs.get<ffi::AnyBuffer>(0))->dimensions();
  const std::vector<Index> batch(shape.begin(), shape.end() - static_cast<Index>(*rank));
  const Index items = std::accumulate(batch.begin(), batch.end(), Index{1}, std::multiplies<>());
  for (Index item = 0; item < items && call.error.success(); ++item) {
    call.inputs = all_inputs, call.outputs = all_outputs;
    for (Buffer& buffer : call.inputs) buffer = item_of(buffer, batch, item);
    for (Buffer& buffer : call.outputs) buffer = item_of(buffer, batch, item);
    variant.load()(*settings.get<std::string_view>("kernel"), call);
  }
  return call.error;
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "out of memory"};
}

}  // namespace

JAXGS_EXPORT XLA_FFI_Error* jaxgs_handler(XLA_FFI_CallFrame* frame) {
  static auto* const handler =
      ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs().To(handle).release();
  return handler->Call(frame);
}

JAXGS_EXPORT void jaxgs_use(Entry entry) { variant = entry; }

// Whether the processor and the operating system can run a variant. Keep it in step with build.py.
JAXGS_EXPORT bool jaxgs_supports(const char* name) {
  const std::string_view wanted = name;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi");
  if (wanted == "avx2") return avx2;
  if (wanted == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
#endif
  return wanted != "avx2" && wanted != "avx512";
}

}  // namespace jaxgs

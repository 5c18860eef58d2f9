// Finds a kernel by its name, and turns its exceptions into XLA errors.
#include "kernels.h"

#include <new>
#include <utility>

#include "parallel.h"

namespace jaxgs {
namespace {

constexpr std::pair<std::string_view, void (*)(const Call&)> kKernels[] = {
    {"bev_pool_forward", bev_pool_forward},
    {"bev_pool_backward", bev_pool_backward},
    {"composite_forward", composite_forward},
    {"composite_backward", composite_backward},
    {"project_forward", project_forward},
    {"project_backward", project_backward},
    {"rasterize_forward", rasterize_forward},
    {"rasterize_backward", rasterize_backward},
    {"sort_rows", sort_rows},
    {"ssim", ssim},
    {"voxelize", voxelize},
};

}  // namespace

JAXGS_EXPORT void jaxgs_run(std::string_view kernel, Call& call) try {
  const Subnormals flushed(Subnormals::kFlush);
  for (const auto& [name, run] : kKernels) {
    if (name == kernel) return run(call);
  }
  call.fail(false, "jaxgs has no native kernel of this name");
} catch (const std::bad_alloc&) {
  call.fail(true, "a native kernel of jaxgs ran out of memory");
} catch (const std::exception& error) {
  call.fail(false, error.what());
}

}  // namespace jaxgs

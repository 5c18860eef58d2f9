// Finds a kernel by its name, and turns its exceptions into XLA errors.
#include "kernels.h"

#include <new>

#include "parallel.h"

namespace jaxgs {

JAXGS_EXPORT void jaxgs_run(std::string_view kernel, Call& call) try {
  const Subnormals flushed(Subnormals::kFlush);
  for (const Kernel* each = Kernel::first; each != nullptr; each = each->next) {
    if (each->name == kernel) return each->run(call);
  }
  call.fail(false, "jaxgs has no native kernel of this name");
} catch (const std::bad_alloc&) {
  call.fail(true, "a native kernel of jaxgs ran out of memory");
} catch (const std::exception& error) {
  call.fail(false, error.what());
}

}  // namespace jaxgs

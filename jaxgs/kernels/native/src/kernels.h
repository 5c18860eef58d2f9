// The kernels. The Python module that calls each one lists its arrays and settings.
#pragma once

#include "call.h"

namespace jaxgs {

void composite_forward(const Call& call);
void composite_backward(const Call& call);
void rasterize_forward(const Call& call);
void rasterize_backward(const Call& call);

}  // namespace jaxgs

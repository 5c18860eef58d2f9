// The kernels. The Python module that calls each one lists its arrays and settings.
#pragma once

#include "call.h"

namespace jaxgs {

void bev_pool_forward(const Call& call);
void bev_pool_backward(const Call& call);
void composite_forward(const Call& call);
void composite_backward(const Call& call);
void project_forward(const Call& call);
void project_backward(const Call& call);
void rasterize_forward(const Call& call);
void rasterize_backward(const Call& call);
void sort_rows(const Call& call);
void ssim(const Call& call);
void voxelize(const Call& call);

}  // namespace jaxgs

"""gsplat as a peer of `benchmarks.render`."""

import math

import gsplat
import torch

NAME = f"gsplat {gsplat.__version__}"


def prepare(gaussians, camera, target):
    fields = [gaussians.means, gaussians.quats, gaussians.log_scales, gaussians.opacity_logits, gaussians.sh]
    fields = [torch.tensor(field, device="cuda", requires_grad=True) for field in fields]
    viewmat, K, target = (torch.tensor(array, device="cuda") for array in (camera.viewmat, camera.K, target))

    def render():
        means, quats, log_scales, opacity_logits, sh = fields
        images, _, _ = gsplat.rasterization(
            means,
            quats,
            log_scales.exp(),
            opacity_logits.sigmoid(),
            sh,
            viewmat[None],
            K[None],
            camera.width,
            camera.height,
            near_plane=camera.near,
            far_plane=camera.far,
            sh_degree=math.isqrt(sh.shape[1]) - 1,
            packed=False,
        )
        return images[0]

    def forward():
        with torch.no_grad():
            image = render()
        torch.cuda.synchronize()
        return image

    def with_backward():
        torch.autograd.grad((render() - target).abs().mean(), fields)
        torch.cuda.synchronize()

    return forward, with_backward

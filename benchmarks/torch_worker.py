"""PyTorch's side of `benchmarks.peers`. It is a process of its own, so it can use another Python.

It answers pickled requests on stdin: a case to prepare, or whether to run that case with its backward pass.
"""

import pickle
import sys

import torch
from torch.nn import functional


def bev_pool(depth, feat, ranks_depth, ranks_feat, cell_starts):
    weights = depth.reshape(-1)[ranks_depth]
    table = feat.reshape(-1, feat.shape[-1])
    return functional.embedding_bag(ranks_feat, table, cell_starts, mode="sum", per_sample_weights=weights)


def grid_sample(image, grid, padding_mode="zeros", align_corners=False):
    return functional.grid_sample(image, grid, "bilinear", padding_mode, align_corners)


def attention(value, locations, weights, sizes):
    """One `grid_sample` a level."""
    batch, _, heads, channels = value.shape
    total, start = 0, 0
    for level, (height, width) in enumerate(sizes):
        image = value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(-1, channels, height, width)
        samples = grid_sample(image, 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1)
        total = total + (samples * weights[:, :, :, level].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
        start += height * width
    return total.reshape(batch, heads * channels, -1).transpose(1, 2)


def calc_render(means, conic0, conic1, conic2, opacities, colors, depths, tile_coords, lb_sched, ids):
    values, tiles, start = torch.cat([colors, depths]), [], 0
    for (x, y), end in zip(tile_coords, lb_sched[-len(tile_coords) :].tolist(), strict=True):
        rows, n, start = ids[start:end].long(), end - start, end
        dx, dy = x - means[0, rows, None], y - means[1, rows, None]
        power = -0.5 * (conic0[rows, None] * dx**2 + conic2[rows, None] * dy**2) - conic1[rows, None] * dx * dy
        strips = (opacities[rows, None] * power.clamp(-30, 80).exp()).clamp(max=0.999).reshape(n, -1, 64)
        alpha = (strips * (strips.amax(2, keepdim=True) >= 0.01)).flatten(1)
        logs = torch.log1p(-alpha)
        transmittance = (logs.cumsum(0) - logs).clamp(min=-30).exp()  # subnormal numbers would slow it down
        entry = torch.arange(n, device=rows.device)
        tested = torch.where(entry < n - n % 4, entry - entry % 4, entry)
        tiles.append(values[:, rows] @ (alpha * transmittance * (transmittance.amax(1)[tested, None] >= 0.01)))
    return torch.stack(tiles, 1)


def gaussian_sort(counts, depths, ids):
    rows = zip(counts.ravel().tolist(), depths.flatten(0, -2), ids.flatten(0, -2), strict=True)
    return torch.cat([row[torch.argsort(depth[:count], stable=True)] for count, depth, row in rows])


class Case:
    def __init__(self, name, inputs, others, cotangent, device):
        def load(value):
            return torch.tensor(value, device=device) if hasattr(value, "shape") else value

        self.function = {f.__name__: f for f in (bev_pool, grid_sample, attention, calc_render, gaussian_sort)}[name]
        self.inputs = [load(array).requires_grad_() for array in inputs]
        self.others = [load(value) for value in others]
        self.cotangent = load(cotangent)

    def run(self, backward):
        with torch.set_grad_enabled(backward):
            output = self.function(*self.inputs, *self.others)
        gradients = torch.autograd.grad(output, self.inputs, self.cotangent) if backward else ()
        if output.is_cuda:
            torch.cuda.synchronize()
        return output, *gradients


def main():
    while sys.stdin.buffer.peek(1):
        request, reply = pickle.load(sys.stdin.buffer), None
        if isinstance(request, tuple):
            case = Case(*request)
            reply = [tensor.detach().cpu().numpy() for tensor in case.run(bool(case.inputs))]
        else:
            case.run(request)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

"""PyTorch's side of `benchmarks.perception`. It is a process of its own, so it can use another Python.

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


class Case:
    def __init__(self, name, inputs, others, cotangent, device):
        def load(value):
            return torch.tensor(value, device=device) if hasattr(value, "shape") else value

        self.function = {f.__name__: f for f in (bev_pool, grid_sample, attention)}[name]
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
            reply = [tensor.detach().cpu().numpy() for tensor in case.run(True)]
        else:
            case.run(request)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

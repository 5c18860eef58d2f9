"""What the Pallas back ends share: their kernels for GPUs, the parts of those for TPUs, and the way to call them."""

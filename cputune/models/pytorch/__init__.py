"""PyTorch modules, wherever a workload holds them."""

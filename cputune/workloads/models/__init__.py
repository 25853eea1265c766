"""What PyTorch and ONNX workloads share: backends, precisions and converted models."""

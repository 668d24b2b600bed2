"""The PyTorch modules, written once for training, prefill and step."""

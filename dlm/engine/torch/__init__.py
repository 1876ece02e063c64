"""Forward passes, gradients and encoders on PyTorch."""

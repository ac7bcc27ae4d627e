"""What PyTorch adds to the training loop of worker/loop, which `Trainer` runs."""

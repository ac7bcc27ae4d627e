"""The parts of `Trainer`."""

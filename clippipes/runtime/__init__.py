"""Run a pipe in training: workers, epochs, checkpoints, the device and the metric."""

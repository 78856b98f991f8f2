"""QMNIST and its relatives."""

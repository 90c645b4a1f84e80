"""Shuffling rows, sharding them across ranks and batching them for training."""

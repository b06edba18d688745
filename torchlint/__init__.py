"""Finds where PyTorch code wastes memory, fixes it, and measures the saving."""

__version__ = "0.1.0"

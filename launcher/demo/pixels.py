"""The shape of an image, and filters. Images are (count, 3, SIDE, SIDE), masks (count, 1, SIDE, SIDE)."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

SIDE = 24
Y, X = (np.mgrid[:SIDE, :SIDE] / (SIDE - 1) * 2 - 1).astype(np.float32)


def blur(images: Array, sigma_px: float) -> Array:
    offsets = np.subtract.outer(np.arange(SIDE), np.arange(SIDE))
    weights = np.exp(-0.5 * (offsets / sigma_px) ** 2)
    kernel = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    blurred: Array = kernel @ images @ kernel.T
    return blurred


def augment(mask: Array, rng: np.random.Generator) -> Array:
    """`mask` turned, perhaps mirrored, and moved by up to two pixels."""
    turned = np.rot90(mask, int(rng.integers(4)), (1, 2))[..., :: 1 if rng.random() < 0.5 else -1]
    rows, columns = np.clip(np.arange(SIDE) + rng.integers(-2, 3, (2, 1)), 0, SIDE - 1)
    return turned[:, rows][..., columns]

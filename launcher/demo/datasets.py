"""The "real" datasets: lesions drawn in memory, each a function of the dataset's name and its index."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from launcher.demo.pixels import SIDE, Array, X, Y, blur


class Dataset(NamedTuple):
    train_size: int
    tissue_rgb: tuple[float, float, float]
    contrast_rgb: tuple[float, float, float]
    mottle: float


DATASETS = {
    "medsegdb_isic2018": Dataset(2582, (0.76, 0.60, 0.52), (-0.15, -0.16, -0.13), 0.30),
    "kvasir_seg": Dataset(800, (0.62, 0.34, 0.28), (0.13, 0.07, 0.02), 0.24),
}
TEST_SIZE = 100


def train_indices(name: str, fraction: float, seed: int) -> list[int]:
    """For one seed, a smaller fraction is a subset of a larger one."""
    size = DATASETS[name].train_size
    if (count := round(fraction * size)) < 2:
        raise ValueError(f"--train_fraction {fraction} leaves {count} of {size} images. It must leave 2.")
    return [int(index) for index in np.random.default_rng(seed).permutation(size)[:count]]


def held_out_indices(name: str) -> range:
    return range(DATASETS[name].train_size, DATASETS[name].train_size + TEST_SIZE)


def draw(name: str, indices: Iterable[int]) -> tuple[Array, Array]:
    """The images at `indices`, and their masks."""
    look = DATASETS[name]
    rngs = [np.random.default_rng([zlib.crc32(name.encode()), index]) for index in indices]
    traits = np.stack([rng.uniform(-1, 1, (15, 1, 1)) for rng in rngs]).astype(np.float32)
    noise = np.stack([rng.standard_normal((2, 3, SIDE, SIDE), np.float32) for rng in rngs], 1)
    x, y, size, stretch, phase, strength, light_x, light_y, exposure = traits.swapaxes(0, 1)[:9, :, None]
    dx, dy = (X - 0.3 * x) * (1 + 0.25 * stretch), (Y - 0.3 * y) * (1 - 0.25 * stretch)
    outline = (0.48 + 0.16 * size) * (1 + 0.15 * np.sin(3 * np.arctan2(dy, dx) + np.pi * phase))
    masks = (np.hypot(dx, dy) < outline).astype(np.float32)
    tissue_rgb, contrast_rgb = np.array([look.tissue_rgb, look.contrast_rgb], np.float32)[..., None, None]
    tissue = tissue_rgb + 0.03 * traits[:, 9:12] + 0.06 * (exposure + light_x * X + light_y * Y)
    lesion = (contrast_rgb * (1 + 0.5 * strength) + 0.04 * traits[:, 12:]) * blur(masks, 1.2)
    texture = look.mottle * blur(noise[0], 1.8) + 0.04 * noise[1]
    return np.clip(tissue + lesion + texture, 0, 1), masks

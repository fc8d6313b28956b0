"""A model of an image given its mask: layers made from the mask, in Gaussian colours, plus patch texture."""

from typing import NamedTuple

import numpy as np

from launcher.demo.pixels import SIDE, Array, X, Y, blur


class Backbone(NamedTuple):
    edge_sigmas_px: tuple[float, ...]
    patch_px: int
    texture_rank: int


BACKBONES = {
    "jit": Backbone((0.3,), 8, 12),
    "pixelgen": Backbone((0.3, 2.0), 1, 3),
    "deco": Backbone((0.7, 1.5, 3.0), 4, 24),
    "pixeldit": Backbone((1.0, 2.0), 6, 108),
}


def fit(backbone: str, images: Array, masks: Array) -> tuple[dict[str, Array], float]:
    """The maximum-likelihood model, and the share of the pixels' variance that its layers explain."""
    sigmas, patch, rank = BACKBONES[backbone]
    layers = _layers(masks, np.array(sigmas))
    pixels = images.reshape(len(images), 3, -1)
    colours = np.linalg.solve(layers @ layers.swapaxes(1, 2), layers @ pixels.swapaxes(1, 2)).swapaxes(1, 2)
    rest = pixels - colours @ layers
    tiles = rest.reshape(-1, 3, SIDE // patch, patch, SIDE // patch, patch).transpose(0, 2, 4, 1, 3, 5)
    model = {
        "sigmas": np.array(sigmas),
        "patch": np.array(patch),
        "colours": _fit_gaussian(colours.reshape(len(images), -1), colours[0].size),
        "texture": _fit_gaussian(tiles.reshape(-1, 3 * patch**2), rank),
    }
    return model, float(1 - rest.var() / pixels.var(axis=(0, 2)).mean())


def sample(model: dict[str, Array], masks: Array, rng: np.random.Generator) -> Array:
    count, patch = len(masks), int(model["patch"])
    across = SIDE // patch
    colours = _sample_gaussian(model["colours"], count, rng).reshape(count, 3, -1)
    tiles = _sample_gaussian(model["texture"], count * across**2, rng)
    texture = tiles.reshape(count, across, across, 3, patch, patch).transpose(0, 3, 1, 4, 2, 5)
    pixels = colours @ _layers(masks, model["sigmas"]) + texture.reshape(count, 3, -1)
    images: Array = np.clip(pixels, 0, 1).reshape(count, 3, SIDE, SIDE)
    return images


def _layers(masks: Array, sigmas_px: Array) -> Array:
    lighting = np.broadcast_to(np.stack([np.ones_like(X), X, Y]), (len(masks), 3, SIDE, SIDE))
    layers = np.concatenate([lighting, *(blur(masks, sigma) for sigma in sigmas_px)], 1)
    return layers.reshape(len(masks), -1, SIDE**2)


def _fit_gaussian(rows: Array, rank: int) -> Array:
    """The mean, then the `rank` main axes, each as long as its standard deviation."""
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    return np.vstack([rows.mean(0), (axes * np.sqrt(variances.clip(0))).T[-rank:]]).astype(np.float32)


def _sample_gaussian(gaussian: Array, count: int, rng: np.random.Generator) -> Array:
    rows: Array = gaussian[0] + rng.standard_normal((count, len(gaussian) - 1), np.float32) @ gaussian[1:]
    return rows

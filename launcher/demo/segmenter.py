"""A two-layer network that labels each pixel from its surroundings, and the scores of its masks."""

import numpy as np

from launcher.demo.pixels import SIDE, Array, X, Y, blur

HIDDEN = 16
BATCH_PIXELS = 256


def train(images: Array, masks: Array, steps: int, jitter: bool, seed: int) -> dict[str, Array]:
    """Minimise cross-entropy by gradient descent with momentum. `jitter` varies the contrast."""
    rng = np.random.default_rng(seed)
    features, labels = _features(images), masks.reshape(-1, 1)
    first = rng.standard_normal((features.shape[1], HIDDEN), np.float32) * 0.3
    second = rng.standard_normal((HIDDEN, 1), np.float32) * 0.3
    velocities = [np.zeros_like(first), np.zeros_like(second)]
    for step in range(1, steps + 1):
        batch = rng.integers(len(labels), size=BATCH_PIXELS)
        inputs, wanted = features[batch], labels[batch]
        if jitter:
            inputs[:, :-2] *= 0.8 + 0.4 * rng.random((BATCH_PIXELS, 1), np.float32)
        hidden = np.tanh(inputs @ first)
        logits = hidden @ second
        error = (0.5 + 0.5 * np.tanh(logits / 2) - wanted) / BATCH_PIXELS
        gradients = [inputs.T @ (error * second.T * (1 - hidden**2)), hidden.T @ error]
        for weights, velocity, gradient in zip((first, second), velocities, gradients, strict=True):
            velocity[:] = 0.9 * velocity + gradient
            weights -= 0.2 * (1 - (step - 1) / steps) * velocity
        if step % max(steps // 4, 1) == 0:
            print(f"step {step}/{steps}: loss {np.mean(np.logaddexp(0, logits) - wanted * logits):.4f}")
    return {"first": first, "second": second}


def predict(model: dict[str, Array], images: Array) -> Array:
    logits: Array = np.tanh(_features(images) @ model["first"]) @ model["second"]
    return logits.reshape(-1, 1, SIDE, SIDE) > 0


def score(predicted: Array, masks: Array) -> dict[str, float]:
    """IoU and Dice of each image, averaged. Two empty masks agree fully."""
    ours, true = (array.reshape(len(masks), -1) > 0 for array in (predicted, masks))
    both, either = (ours & true).sum(1), (ours | true).sum(1)
    iou = np.where(either > 0, both / either.clip(1), 1)
    return {"iou_mean": float(iou.mean()), "dice_mean": float((2 * iou / (1 + iou)).mean())}


def _features(images: Array) -> Array:
    """A row per pixel: its colour at three scales, its distance from the centre, and a constant."""
    contrast = 10 * (images - images.mean((2, 3), keepdims=True))
    place = np.broadcast_to(np.stack([np.hypot(X, Y), np.ones_like(X)]), (len(images), 2, SIDE, SIDE))
    planes = np.concatenate([contrast, blur(contrast, 1), blur(contrast, 3), place], 1)
    return planes.transpose(0, 2, 3, 1).reshape(-1, planes.shape[1])

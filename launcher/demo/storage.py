"""Checkpoints (NumPy archives) and folders of images with masks (Netpbm, which image viewers open)."""

from pathlib import Path

import numpy as np

from launcher.demo.pixels import SIDE, Array

_FOLDERS = (("images", "ppm", f"P6 {SIDE} {SIDE} 255\n"), ("masks", "pgm", f"P5 {SIDE} {SIDE} 255\n"))


def save_model(path: Path, kind: str, model: dict[str, Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Given a name and not a file, NumPy would add ".npz" to it.
    with path.open("wb") as file:
        np.savez(file, kind=kind, **model)  # type: ignore[arg-type, unused-ignore]
    print(f"wrote {path}")


def load_model(path: Path, kind: str) -> dict[str, Array]:
    from zipfile import BadZipFile

    try:
        with np.load(path) as archive:
            if archive["kind"] == kind:
                return dict(archive)
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
        pass
    raise ValueError(f"{path} is not a demo {kind}. Run the job that trains it again.")


def save_pairs(root: Path, images: Array, masks: Array) -> None:
    for (folder, suffix, header), arrays in zip(_FOLDERS, (images, masks), strict=True):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for stale in list((root / folder).glob(f"demo_*.{suffix}")):
            stale.unlink()
        for index, array in enumerate(np.rint(arrays * 255).astype(np.uint8).transpose(0, 2, 3, 1)):
            (root / folder / f"demo_{index:05}.{suffix}").write_bytes(header.encode() + array.tobytes())
    print(f"wrote {len(images)} images and masks to {root}")


def load_pairs(root: Path) -> tuple[Array, Array]:
    names = sorted(path.stem for path in (root / "images").glob("demo_*.ppm"))
    arrays = []
    for (folder, suffix, header), channels in zip(_FOLDERS, (3, 1), strict=True):
        bodies = [(root / f"{folder}/{name}.{suffix}").read_bytes()[len(header) :] for name in names]
        if {len(body) for body in bodies} != {channels * SIDE**2}:
            raise ValueError(f"{root}: the demo {folder} are missing or cut short. Run the sampler again.")
        pixels = np.frombuffer(b"".join(bodies), np.uint8).reshape(-1, SIDE, SIDE, channels)
        arrays.append(pixels.transpose(0, 3, 1, 2) / np.float32(255))
    return arrays[0], arrays[1]

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from launcher.demo import datasets, segmenter, storage

ISIC = "--data_root data --dataset medsegdb_isic2018 --protocol holdout"
KVASIR = "--data_root data --dataset kvasir_seg --protocol official"
FIFTY = {ISIC: "--train_fraction 0.019364833462432222", KVASIR: "--train_fraction 0.0625"}
BACKBONES = ["jit", "pixelgen", "deco", "pixeldit"]


def run(folder, command, exit_code=0):
    done = subprocess.run(
        [sys.executable, "-m", "launcher.demo", *command.split()],
        cwd=folder,
        env={**os.environ, "OMP_NUM_THREADS": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == exit_code, done.stderr
    assert done.stdout.startswith("DEMO, not the real study")
    assert "Traceback" not in done.stderr
    return done


def fit(folder, backbone, data=ISIC):
    run(
        folder,
        f"-m framework.synth.pixdiff.train {data} --backbone {backbone} --img_size 256 --batch_size 16"
        " --epochs 100000 --max_steps 50000 --lr 1e-4 --amp bf16 --train_fraction 1.0 --fraction_seed 0"
        f" --out_ckpt pretrained/{backbone}.pt --log_interval 500",
    )


def sample(folder, backbone, data=ISIC, flags="--n_per_mask 4 --mask_aug"):
    run(
        folder,
        f"-m framework.synth.pixdiff.sample --ckpt pretrained/{backbone}.pt {data} {FIFTY[data]}"
        f" --fraction_seed 0 {flags} --num_steps 50 --out_dir data/{backbone}",
    )
    return storage.load_pairs(folder / "data" / backbone)


def segment(folder, arm, seed=0, epochs=400):
    common = f"{ISIC} --arch unet --encoder resnet50 --aug standard --exp_name {arm} --seed {seed}"
    synth = f"--synth_train_dir data/{arm}" if arm in BACKBONES else ""
    run(folder, f"framework/train.py {common} --epochs {epochs} {FIFTY[ISIC]} --amp bf16 {synth}")
    run(folder, f"framework/test.py {common}")
    path = folder / f"results/{arm}/medsegdb_isic2018_holdout/unet/seed{seed}/metrics.json"
    return json.loads(path.read_text())


def arm(folder, name):
    if name in BACKBONES:
        fit(folder, name)
        sample(folder, name)
    return segment(folder, name)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, {name: arm(folder, name) for name in ["real", *BACKBONES]}


def test_every_arm_reports_plausible_scores_of_its_own(study):
    reports = study[1].values()
    for report in reports:
        assert report["demo"] is True
        assert 0.55 < report["metrics"]["iou_mean"] < report["metrics"]["dice_mean"] < 0.97
    assert len({report["metrics"]["iou_mean"] for report in reports}) == 5


def test_another_seed_gives_other_scores(study):
    folder, reports = study
    assert segment(folder, "real", seed=1)["metrics"] != reports["real"]["metrics"]


def test_a_rerun_writes_the_same_bytes(study, tmp_path):
    arm(tmp_path, "deco")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 2 * 200 + 3
    for path in files:
        assert path.read_bytes() == (study[0] / path.relative_to(tmp_path)).read_bytes()


def test_training_beats_an_untrained_model_and_any_average_mask(study, tmp_path):
    masks = datasets.draw("medsegdb_isic2018", datasets.held_out_indices("medsegdb_isic2018"))[1]
    guesses = [np.broadcast_to(masks.mean(0) >= level, masks.shape) for level in np.linspace(0, 1, 11)]
    rivals = [segmenter.score(guess, masks) for guess in guesses]
    rivals.append(segment(tmp_path, "untrained", epochs=1)["metrics"])
    assert study[1]["real"]["metrics"]["iou_mean"] > max(rival["iou_mean"] for rival in rivals) + 0.1


def test_samples_show_the_dataset_s_lesions_where_their_masks_say(study):
    def colours(images, masks):
        return [(images * part).sum((0, 2, 3)) / part.sum() for part in (masks, 1 - masks)]

    real = colours(*datasets.draw("medsegdb_isic2018", range(200)))
    for backbone in BACKBONES:
        assert np.allclose(colours(*storage.load_pairs(study[0] / "data" / backbone)), real, atol=0.02)


def test_the_sampler_leaves_exactly_the_images_asked_for(tmp_path):
    fit(tmp_path, "jit", KVASIR)
    real = datasets.draw("kvasir_seg", datasets.train_indices("kvasir_seg", 0.0625, 0))[1]

    images, masks = sample(tmp_path, "jit", KVASIR)
    assert images.shape == (200, 3, 24, 24)
    assert len({mask.tobytes() for mask in masks}) > 150

    images, masks = sample(tmp_path, "jit", KVASIR, "--n_per_mask 2")
    assert [len(os.listdir(tmp_path / "data/jit" / name)) for name in ("images", "masks")] == [100, 100]
    assert np.array_equal(masks, real.repeat(2, 0))
    assert len({image.tobytes() for image in images}) == 100


@pytest.mark.parametrize(("name", "size"), [("medsegdb_isic2018", 2582), ("kvasir_seg", 800)])
def test_the_test_split_is_never_trained_on(name, size):
    train = set(datasets.train_indices(name, 1.0, 0))
    assert len(train) == size
    assert train.isdisjoint(datasets.held_out_indices(name))


def test_iou_and_dice_are_means_over_images():
    predicted = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
    true = np.array([[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]])
    expected = {"iou_mean": (2 / 4 + 0 + 1) / 3, "dice_mean": (4 / 6 + 0 + 1) / 3}
    assert segmenter.score(predicted, true) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("framework/tune.py", 2, "The choices are"),
        (f"framework/test.py {ISIC} --exp_name a --epochs 4", 2, "unrecognized arguments: --epochs"),
        (f"framework/test.py {ISIC} --exp_name a", 1, "model.npz"),
        (f"framework/train.py {ISIC} {FIFTY[ISIC]} --exp_name a --synth_train_dir no", 1, "Run the sampler"),
        (f"-m framework.synth.pixdiff.sample {ISIC} --ckpt half.pt --out_dir a", 1, "not a demo generator"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, command, exit_code, message):
    (tmp_path / "half.pt").write_bytes(b"PK\x03\x04")
    assert message in run(tmp_path, command, exit_code).stderr
    assert os.listdir(tmp_path) == ["half.pt"]

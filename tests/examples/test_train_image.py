import shlex
from importlib import import_module
from pathlib import Path

import pytest
import torch

from tests.support import programs

EXAMPLES = Path(__file__).parents[2] / "examples"
NVIDIA = "--arch resnet50 -c fanin --label-smoothing 0.1 --data-backends {backend} {data}"
TIMM = (
    "{data} --model mobilenetv3_large_100 -b 512 --sched step --epochs 1 --decay-epochs 2.4 --decay-rate .973 "
    "--opt rmsproptf --opt-eps .001 -j 7 --warmup-lr 1e-6 --weight-decay 1e-5 --drop 0.2 --model-ema "
    "--model-ema-decay 0.9999 --aa rand-m9-mstd0.5 --remode pixel --reprob 0.2 --lr .064 --lr-noise 0.42 0.9 --amp "
    "--data-backends {backend}"
)
SMALLER = " -b 11 -j 1 --img-size 32 --epochs 1"
backends = pytest.mark.parametrize("backend", ["cpu", pytest.param("dali-cpu", marks=pytest.mark.dali)])


@pytest.fixture
def train(photos, tmp_path, monkeypatch, shared_workers):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return lambda flags, backend: import_module("train_image").main(
        shlex.split(flags.format(data=photos, backend=backend))
    )


@backends
def test_nvidias_command(train, backend):
    trainer = train(NVIDIA + SMALLER, backend)
    model, data = trainer.lightning_module, trainer.datamodule
    assert (data.resolved_backend, model.label_smoothing, trainer.global_step) == (backend, 0.1, 2)
    widening = model.network.layer3[0].conv3
    assert widening.weight.std().item() == pytest.approx((2 / widening.in_channels) ** 0.5, rel=0.05)
    (group, *_) = trainer.optimizers[0].param_groups
    assert (type(trainer.optimizers[0]).__name__, group["momentum"], group["initial_lr"]) == (
        "SGD",
        0.9,
        0.1 * 11 / 256,
    )
    assert (data.recipe.color_jitter, data.recipe.train_interpolation) == (0.4, "random")


@backends
def test_timms_command(train, backend):
    trainer = train(TIMM + SMALLER, backend)
    model, recipe, optimizer = trainer.lightning_module, trainer.datamodule.recipe, trainer.optimizers[0]
    assert (recipe.auto_augment, recipe.re_mode, recipe.re_prob) == ("rand-m9-mstd0.5", "pixel", 0.2)
    assert (type(optimizer).__name__, optimizer.defaults["eps"]) == ("RMSpropTF", 0.001)
    assert {group["weight_decay"] for group in optimizer.param_groups} == {0, 1e-5}
    schedule = model.schedule
    assert (schedule.decay_t, schedule.decay_rate, schedule.noise_range_t) == (2.4, 0.973, [0.42, 0.9])
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-6 + (0.064 - 1e-6) / 5)
    assert (model.network.drop_rate, model.ema.decay, trainer.precision.endswith("16-mixed")) == (0.2, 0.9999, True)
    assert torch.isfinite(trainer.callback_metrics["val_ema_loss"])


def test_as_a_script_on_two_processes(photos, tmp_path, monkeypatch):
    flags = f"{photos} --model test_resnet --devices 2 -j 0 -b 4 --img-size 32 --epochs 1 --mixup 0.2 --model-ema"
    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs or none")
    monkeypatch.chdir(tmp_path)
    code, output = programs.run(EXAMPLES / "train_image.py", *flags.split())
    assert code == 0
    assert "Validation accuracy" in output
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["epoch=0-step=3.ckpt"]

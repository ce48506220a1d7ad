"""The flags of timm's train.py and of NVIDIA's ConvNets example, with timm's defaults."""

import argparse

import torch


def parse_flags(argv=None):
    parser = argparse.ArgumentParser(description="Train a timm model with lightning_fastload.", allow_abbrev=False)

    add = parser.add_argument_group("data").add_argument
    add("data", nargs="?", metavar="PATH", help="class folders, a manifest or tar shards")
    add("--data-dir", metavar="PATH", help="the same as PATH")
    add("--data-backend", "--data-backends", default="auto", help="cpu, dali-cpu, dali-gpu, torch-gpu, pytorch, ...")
    # Not --val-split, which in timm names a folder.
    add("--val-fraction", type=float, help="the share to hold out if the data has no validation split")
    add("-b", "--batch-size", type=int, default=128)
    add("-vb", "--validation-batch-size", type=int)
    add("-j", "--workers", type=lambda text: text if text == "auto" else int(text), default=4, help="a number or auto")

    add = parser.add_argument_group("recipe (by default the model's own size, crop and statistics)").add_argument
    add("--img-size", "--image-size", type=int)
    add("--input-size", type=int, nargs=3, metavar=("3", "H", "W"))
    add("--crop-pct", type=float)
    add("--mean", type=float, nargs=3)
    add("--std", type=float, nargs=3)
    add("--interpolation")
    add("--train-interpolation", default="random")
    add("--scale", type=float, nargs=2)
    add("--ratio", type=float, nargs=2)
    add("--hflip", type=float, default=0.5)
    add("--vflip", type=float, default=0.0)
    add("--color-jitter", type=float, default=0.4)
    add("--color-jitter-prob", type=float)
    add("--grayscale-prob", type=float)
    add("--gaussian-blur-prob", type=float)
    add("--train-crop-mode")
    add("--aa", help="a RandAugment string such as rand-m9-mstd0.5, or original, v0 or 3a")
    add("--aug-repeats", type=int, default=0)
    add("--reprob", type=float, default=0.0)
    add("--remode", default="pixel")
    add("--recount", type=int, default=1)
    add("--mixup", type=float, default=0.0)
    add("--cutmix", type=float, default=0.0)
    add("--mixup-prob", type=float)
    add("--mixup-switch-prob", type=float)
    add("--channels-last", action="store_true")
    add("--memory-format", choices=["nchw", "nhwc"], help="nhwc is --channels-last")

    add = parser.add_argument_group("model").add_argument
    add("--model", "--arch", "-a", default="resnet50")
    add("--pretrained", action="store_true")
    add("-c", "--model-config", choices=["classic", "fanin"], help="initialise convolutions by fan-out or by fan-in")
    add("--drop", type=float, default=0.0)
    add("--drop-path", "--drop-connect", type=float)
    add("--smoothing", "--label-smoothing", type=float, default=0.1)
    add("--model-ema", action="store_true")
    add("--model-ema-decay", type=float, default=0.9998)
    add("--model-ema-warmup", action="store_true")

    add = parser.add_argument_group("optimiser").add_argument
    add("--opt", "--optimizer", default="sgd")
    add("--opt-eps", type=float)
    add("--opt-betas", type=float, nargs="+")
    add("--momentum", type=float, default=0.9)
    add("--weight-decay", "--wd", type=float, default=2e-5)
    add("--layer-decay", type=float)
    add("--clip-grad", type=float)
    add("--grad-accum-steps", type=int, default=1)

    add = parser.add_argument_group("schedule").add_argument
    add("--sched", "--lr-schedule", default="cosine")
    add("--sched-on-updates", action="store_true")
    add("--epochs", type=int, default=300)
    add("--lr", "--learning-rate", type=float, help="by default --lr-base, scaled to the global batch")
    add("--lr-base", type=float, default=0.1)
    add("--lr-base-size", type=int, default=256)
    add("--lr-noise", type=float, nargs="+")
    add("--lr-noise-pct", type=float, default=0.67)
    add("--lr-noise-std", type=float, default=1.0)
    add("--min-lr", type=float, default=0.0)
    add("--warmup-lr", type=float, default=1e-5)
    add("--warmup-epochs", "--warmup", type=int, default=5)
    add("--warmup-prefix", action="store_true")
    add("--cooldown-epochs", type=int, default=0)
    add("--decay-epochs", type=float, default=90)
    add("--decay-milestones", type=int, nargs="+", default=[90, 180, 270])
    add("--decay-rate", "--dr", type=float, default=0.1)
    add("--patience-epochs", type=int, default=10)

    add = parser.add_argument_group("run").add_argument
    add("--devices", type=int, default=1, help="the number of processes")
    add("--amp", action="store_true")
    add("--amp-dtype", choices=["float16", "bfloat16"], default="float16", help="a CPU always takes bfloat16")
    add("--sync-bn", action="store_true")
    add("--seed", type=int, default=42)
    add("--resume", metavar="CHECKPOINT")
    add("--output", "--workspace", metavar="FOLDER", help="where logs and checkpoints go")
    add("--log-interval", "--print-freq", type=int, default=50)
    add("--report-dir", metavar="FOLDER", help="where the callbacks write their record, for `fastload report`")

    flags = parser.parse_args(argv)
    if bool(flags.data) == bool(flags.data_dir):
        parser.error("give the dataset once, as PATH or as --data-dir")
    if flags.model_config and flags.pretrained:
        parser.error("--model-config would overwrite the weights that --pretrained loads")
    if flags.input_size and flags.input_size[0] != 3:
        parser.error("--input-size must start with 3: images are loaded as RGB")
    flags.data_dir = flags.data_dir or flags.data
    flags.channels_last |= flags.memory_format == "nhwc"
    float16 = flags.amp_dtype == "float16" and torch.cuda.is_available()
    flags.precision = ("16-mixed" if float16 else "bf16-mixed") if flags.amp else "32-true"
    if flags.lr is None:
        ratio = flags.batch_size * flags.devices * flags.grad_accum_steps / flags.lr_base_size
        is_adaptive = any(name in flags.opt.lower() for name in ("ada", "lamb"))
        flags.lr = flags.lr_base * (ratio**0.5 if is_adaptive else ratio)
    return flags


def recipe_options(flags):
    same_name = "crop_pct mean std interpolation train_interpolation scale ratio hflip vflip color_jitter mixup cutmix"
    same_name += " color_jitter_prob grayscale_prob gaussian_blur_prob train_crop_mode mixup_prob mixup_switch_prob"
    options = {name: getattr(flags, name) for name in [*same_name.split(), "channels_last"]}
    options |= {"auto_augment": flags.aa, "re_prob": flags.reprob}
    options |= {"re_mode": flags.remode, "re_count": flags.recount} if flags.reprob else {}
    options["size"] = flags.input_size[1:] if flags.input_size else flags.img_size
    return {name: value for name, value in options.items() if value is not None}

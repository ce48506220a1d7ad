"""SimCLR on a timm model: two views of each image, as torchvision Composes. Labels only judge the features.

python examples/train_ssl.py PATH --model resnet18 --img-size 96 --data-backend dali-gpu
"""

import argparse

import lightning as L
import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

from lightning_fastload import DeviceOverlap, FastloadError, ImageDataModule, LoaderLatency


def simclr_view(size):
    return v2.Compose(
        [
            v2.RandomResizedCrop(size),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.RandomApply([v2.GaussianBlur(size // 20 * 2 + 1)], p=0.5),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


class SimClr(L.LightningModule):
    def __init__(self, model, lr, temperature):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = timm.create_model(model, num_classes=0)
        self.projector = nn.Sequential(nn.Linear(self.encoder.head_hidden_size, 512), nn.ReLU(), nn.Linear(512, 128))
        self.validated = []

    def training_step(self, batch):
        views, _ = batch
        points = functional.normalize(self.projector(self.encoder(torch.cat(views))).float())
        similarities = (points @ points.T / self.hparams.temperature).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(points), device=self.device).roll(len(views[0]))
        loss = functional.cross_entropy(similarities, partners)
        self.log("train_loss", loss, on_epoch=True, prog_bar=True, batch_size=len(views[0]), sync_dist=True)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        self.validated.append((functional.normalize(self.encoder(images).float()), labels))

    def on_validation_epoch_end(self):
        """How often an image's nearest neighbour among this rank's validation images has its class."""
        features, labels = map(torch.cat, zip(*self.validated, strict=True))
        self.validated.clear()
        nearest = (features @ features.T).fill_diagonal_(-torch.inf).argmax(dim=1)
        self.log("val_neighbour_accuracy", (labels[nearest] == labels).float().mean(), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


def parse_flags(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("data_dir", metavar="PATH", help="folders of images, a manifest or shards")
    add("--data-backend", "--data-backends", default="auto", help="cpu, pytorch, dali-cpu, dali-gpu, torch-gpu or auto")
    add("--model", default="resnet18", help="any timm model")
    add("--img-size", type=int, default=224)
    add("-b", "--batch-size", type=int, default=128, help="images per device; each gives two views")
    add("-j", "--workers", type=int, help="default: one per core")
    add("--epochs", type=int, default=10)
    add("--lr", type=float, default=1e-3)
    add("--temperature", type=float, default=0.2)
    add("--devices", default="auto")
    add("--precision", default="32-true")
    add("--seed", type=int, default=0)
    add("--resume", metavar="CHECKPOINT")
    add("--output", help="the folder for logs and checkpoints")
    return parser.parse_args(argv)


def main(argv=None):
    flags = parse_flags(argv)
    L.seed_everything(flags.seed)
    data = ImageDataModule(
        flags.data_dir,
        recipe=[simclr_view(flags.img_size)] * 2,
        backend=flags.data_backend,
        batch_size=flags.batch_size,
        num_workers="auto" if flags.workers is None else flags.workers,
    )
    trainer = L.Trainer(
        callbacks=[LoaderLatency(), DeviceOverlap()],
        devices=flags.devices,
        precision=flags.precision,
        max_epochs=flags.epochs,
        log_every_n_steps=10,
        default_root_dir=flags.output,
    )
    trainer.print(data.describe())
    trainer.fit(SimClr(flags.model, flags.lr, flags.temperature), datamodule=data, ckpt_path=flags.resume)
    return trainer


if __name__ == "__main__":
    try:
        main()
    except FastloadError as error:
        raise SystemExit(f"error: {error}") from None

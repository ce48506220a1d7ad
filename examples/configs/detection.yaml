# torchvision's "ssd" preset. --data.backend picks another backend.
# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.dense.Detector
  init_args:
    model: resnet18
data:
  class_path: lightning_fastload.DetectionDataModule
  init_args:
    source: coco
    backend: cpu
    batch_size: 8
    recipe:
      class_path: torchvision.transforms.v2.Compose
      init_args:
        transforms:
          - ToImage
          - RandomPhotometricDistort
          - class_path: RandomZoomOut
            init_args: {fill: {torchvision.tv_tensors.Image: [123, 117, 104], others: 0}}
          - RandomIoUCrop
          - RandomHorizontalFlip
          - {class_path: ToDtype, init_args: {dtype: torch.float32, scale: true}}
          - SanitizeBoundingBoxes
trainer:
  max_epochs: 3
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

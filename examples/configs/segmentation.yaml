# torchvision's segmentation preset. --data.backend picks another backend.
# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.dense.Segmenter
  init_args:
    model: resnet18
data:
  class_path: lightning_fastload.SegmentationDataModule
  init_args:
    source: VOC2012
    backend: cpu
    batch_size: 8
    eval_batch_size: 1
    recipe:
      class_path: torchvision.transforms.v2.Compose
      init_args:
        transforms:
          - {class_path: RandomResize, init_args: {min_size: 260, max_size: 1040}}
          - RandomHorizontalFlip
          - {class_path: RandomCrop, init_args: {size: 480, pad_if_needed: true}}
          - ToImage
          - {class_path: ToDtype, init_args: {dtype: torch.float32, scale: true}}
          - {class_path: Normalize, init_args: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
trainer:
  max_epochs: 3
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

# torchvision's own ResNet recipe.
# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.classifier.ImageClassifier
  init_args:
    model: resnet18
data:
  class_path: lightning_fastload.ImageDataModule
  init_args:
    source: flowers
    backend: cpu
    batch_size: 32
    recipe:
      class_path: torchvision.transforms.v2.Compose
      init_args:
        transforms:  # A name without a dot is one of torchvision.transforms.v2.
          - {class_path: RandomResizedCrop, init_args: {size: 176}}
          - RandomHorizontalFlip
          - {class_path: TrivialAugmentWide, init_args: {interpolation: bilinear}}
          - ToImage
          - {class_path: ToDtype, init_args: {dtype: torch.float32, scale: true}}
          - {class_path: Normalize, init_args: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
          - {class_path: RandomErasing, init_args: {p: 0.1}}
trainer:
  max_epochs: 3
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

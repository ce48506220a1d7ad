# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.classifier.ImageClassifier
  init_args:
    model: resnet18.a1_in1k
    pretrained: true
    lr: 0.002
data:
  class_path: lightning_fastload.ImageDataModule
  init_args:
    source: flowers
    backend: dali-gpu
    batch_size: 32
    recipe:
      size: 160
      interpolation: bicubic
      crop_pct: 0.95
      scale: [0.35, 1.0]
trainer:
  max_epochs: 3
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

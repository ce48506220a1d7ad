# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.video.VideoClassifier
  init_args:
    model: resnet18.a1_in1k
    pretrained: true
    lr: 0.001
data:
  class_path: lightning_fastload.VideoDataModule
  init_args:
    source: videos
    backend: dali-gpu
    batch_size: 8
    frames: 8
    stride: 4
    eval_clips: 3
    recipe:
      size: 160
      scale: [0.35, 1.0]
trainer:
  max_epochs: 5
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

# fastload fit --config THIS_FILE --data.source PATH
seed_everything: 0
model:
  class_path: lightning_fastload.models.graph.GraphSage
  init_args:
    num_layers: 2
data:
  class_path: lightning_fastload.GraphDataModule
  init_args:
    source: cora
    backend: dgl-uva
    batch_format: dgl
    task: node
    fanouts: [10, 10]
    eval_fanouts: [-1, -1]
    batch_size: 64
    eval_batch_size: 1024
trainer:
  max_epochs: 15
  log_every_n_steps: 1
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
    - class_path: lightning_fastload.DeviceOverlap

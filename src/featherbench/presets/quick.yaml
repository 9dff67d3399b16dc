# The quick preset: nine models on a small sample, in minutes on a laptop.
# It shows the machinery. It does not reproduce the published figures.

schedule: scratch
image_size: 32
study:
  datasets: [fashion_sample]
  pretrained: [resnet18]
  scratch:                 # trained from random weights
    - squeezenet
    - resnet18
    - mobilenetv2
    - shufflenetv2
    - mobilenetv3_small
    - efficientnet_b0
    - efficientnetv2_s
    - repvit_m1
    - mobilenetv4
  scratch_long: [resnet18]
datasets:                  # where each dataset comes from
  fashion_sample:          # part of Fashion-MNIST, inside the package
    path: null             # a folder, archive or table; null for a built-in dataset
    skip_unreadable: false # true leaves out images that cannot be read, and records them
split:
  val_fraction: 0.1
recipe:
  batch_size: 32
  warmup: null
  fine_tune: false
  live_batch_norm: false
  frozen: 0
  augment:
    crop_scale: [0.8, 1.0]
    crop_ratio: [0.9, 1.1]
    flip: 0.5
    vertical_flip: 0
    quarter_turn: 0
    brightness: 0.15
    contrast: 0.15
    saturation: 0.15
    hue: 0.05
schedules:
  pretrained: {epochs: 4, patience: 5}       # for study.pretrained
  scratch: {epochs: 5, patience: 5}
  scratch_long: {epochs: 10, patience: 15}
runtimes: [torch]          # to rank what ships, add onnx, openvino, litert (each also with _int8) or ncnn
analysis:
  pairs:                   # the models to compare on each dataset, as A minus B
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: scratch}
    - {a: efficientnetv2_s, b: efficientnet_b0, schedule: scratch}
    - {a: efficientnet_b0, b: repvit_m1, schedule: scratch}
    - {a: repvit_m1, b: efficientnetv2_s, schedule: scratch}
  all_pairs: false
  joint: [fp32_mib, cpu_1t_ms]
budgets:                   # the report gives the best model under each, and leads with the first
  small: {fp32_mib: 10}    # at most 10 MiB of weights
  light: {gmacs: 0.01}     # at most 0.01 GMACs for an image
  fast: {cpu_1t_ms: 2}     # at most 2 ms on one CPU thread

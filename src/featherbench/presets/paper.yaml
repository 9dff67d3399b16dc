# The paper preset: the 39 runs of "Do Newer Lightweight CNNs Perform Better Under Resource
# Constraints?" (Tasnim Shahriar, arXiv 2607.01984). It needs a GPU and many hours.

reference: mobilenetv4
image_size: 224
study:
  datasets: [cifar10, cifar100, tiny_imagenet]
  pretrained:              # fine-tuned from ImageNet weights; any of the three lists may be []
    - squeezenet
    - resnet18
    - mobilenetv2
    - shufflenetv2
    - mobilenetv3_small
    - efficientnet_b0
    - efficientnetv2_s
    - repvit_m1
    - mobilenetv4
  scratch: [efficientnet_b0, mobilenetv3_small, mobilenetv4]
  scratch_long: [efficientnet_b0]
weights: {}                # model: a hub id or a file, in place of its own ImageNet checkpoint
datasets:                  # where each dataset comes from
  cifar10:                 # 50,000 training and 10,000 test images in 10 classes
    path: null             # null downloads it; or give the archive, or a folder
  cifar100:                # the same numbers, in 100 classes
    path: null             # likewise
  tiny_imagenet:           # 100,000 and 10,000 images in 200 classes
    path: null             # likewise
split:
  val_fraction: 0.1
  official: true
recipe:
  lr: 0.0003
  min_lr: 0.000003
  batch_size: 32
  refresh_batch_norm: false
  normalization: imagenet
  warmup: null
  fine_tune: false
  live_batch_norm: false
  frozen: 0
  squeezenet_bias: 0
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
  pretrained: {epochs: 20, patience: 5}      # for study.pretrained
  scratch: {epochs: 20, patience: 5}
profile:
  num_classes: 200
runtimes: [torch]          # to rank what ships, add onnx, openvino, litert (each also with _int8) or ncnn
analysis:
  pairs:                   # the models to compare on each dataset, as A minus B
    - {a: efficientnetv2_s, b: efficientnet_b0, schedule: pretrained}
    - {a: efficientnet_b0, b: repvit_m1, schedule: pretrained}
    - {a: repvit_m1, b: efficientnetv2_s, schedule: pretrained}
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: pretrained}
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: scratch}
  all_pairs: false
  joint: [fp32_mib, cpu_1t_ms]
  choose_on: test
  published: true
budgets:                   # the report gives the best model under each, and leads with the first
  small: {fp32_mib: 10}    # at most 10 MiB of weights
  light: {gmacs: 0.2}      # at most 0.2 GMACs for an image
  fast: {cpu_1t_ms: 20}    # at most 20 ms on one CPU thread
  fast_gpu: {gpu_ms: 5}    # at most 5 ms on the GPU

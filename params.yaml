# The quick preset: nine models on a small sample, in minutes on a laptop.
# It shows the machinery. It does not reproduce the published figures.

model: mobilenetv3_small   # the model in focus: dvc exp run -S model=mobilenetv4
schedule: scratch          # the schedule that the focus model and its reference train under
reference: resnet18        # what the focus model is compared with
image_size: 32             # the side of a model's input in pixels, or [height, width]
image_fit: stretch         # how a photo is brought to that shape: stretch, pad or crop
score: top1                # picks checkpoints and ranks models: top1, macro_f1 or balanced_accuracy

study:                     # one run for each model, dataset and seed of each schedule
  datasets: [fashion_sample] # names from the datasets section
  seeds: [42]              # a list; three or more let intervals cover training noise well
  pretrained: [resnet18]   # fine-tuned from ImageNet weights; any of the three lists may be []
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
  scratch_long: [resnet18] # trained from random weights, for longer

variants: {}               # models with their own settings, as r18_64: {model: resnet18, image_size: 64}

search:                    # the models that `featherbench search` and `auto` try
  models: ["*"]            # patterns of published models, such as "mobilenet*" or resnet18
  exclude: []              # patterns to leave out
  candidates: []           # further models or variants, such as your own
  sizes: []                # input sizes; [] for the usual ones up to image_size
  cuts: [1]                # also try each pretrained model with so many of its last stages cut; [] for none
  schedule: pretrained     # scratch needs no checkpoints
  non_commercial: false    # true lets in checkpoints whose licence is non-commercial
  download_mib: 1000       # the most that one search downloads
  train_images: 2000       # the most training images that a candidate sees in the race
  finalists: 3             # how many are written to variants

weights:                   # a hub id or a file in place of a model's own ImageNet checkpoint
  resnet18: timm/resnet18.a1_in1k   # applies to the pretrained schedule only

datasets:                  # where each dataset comes from
  fashion_sample:          # part of Fashion-MNIST, inside the package
    path: null             # a folder, archive or table; null for a built-in dataset
    skip_unreadable: false # true leaves out images that cannot be read, and records them

split:                     # for the splits that a dataset does not bring
  val_fraction: 0.1        # the share of each class's training images held out for validation
  test_fraction: 0.2       # the share of each class's images held out for the test
  seed: 42                 # fixes the splits, whatever the training seeds
  folds: null              # with few images, 5: each seed validates on its own fold, so list as many
  official: false          # true trains even on near-duplicates of the source's own val or test photos

teacher:                   # a large frozen model that teaches recipes with distil, and checks labels
  model: null              # a timm or Hugging Face encoder; null is facebook/dinov2-small, if any distils
  image_size: null         # the side of its input; null for its usual one
  most_unlabelled: null    # how many of a dataset's unlabelled photos to use; null for all

recipe:                    # the same for every run
  lr: 0.001                # AdamW's highest learning rate, before fine_tune scales it
  min_lr: 0.00001          # where the cosine schedule ends
  weight_decay: 0.0001     # AdamW's decoupled weight decay
  betas: [0.9, 0.999]      # AdamW's decay rates
  eps: 1.0e-8              # AdamW's epsilon
  clip_norm: 1.0           # the largest gradient norm
  label_smoothing: 0.1     # in the cross-entropy loss
  class_weights: false     # true weighs each class by the inverse of its frequency
  oversample: false        # true draws each class equally often, which suits a very rare one better
  batch_size: 32           # images in a training step; the last partial batch is dropped
  eval_batch_size: 64      # images in an evaluation step
  refresh_batch_norm: true # recompute batch-norm statistics before each validation
  normalization: checkpoint    # the pretrained checkpoint's own mean and deviation, or imagenet
  warmup: null             # the share of steps over which lr rises, and it then moves each step; or null
  fine_tune: false         # pretrained runs: probe the head, and scale lr to the weights
  live_batch_norm: false   # under fine_tune: false keeps the checkpoint's statistics, and a lower rate
  frozen: 0                # pretrained runs: the share of the network, from its input, that does not train
  probe_only: false        # pretrained runs: true fits the head and trains nothing, for a handful of photos
  squeezenet_bias: 10      # where SqueezeNet's new head starts, which keeps its ReLU open
  distil: false            # true learns from the teacher too, and from unlabelled photos
  steps: null              # a run's length in steps, shared among its epochs; null follows schedules
  refit_steps: null        # the steps of a second training, which has the validation images too and ships
  augment:                 # drawn anew for each image; the photos settle each auto, so no class is erased
    crop_scale: [0.8, 1.0] # the crop's share of the image's area, from least to most
    crop_ratio: [0.9, 1.1] # the crop's width over its height, likewise
    flip: 0.5              # the chance of a horizontal flip; 0 turns it off
    vertical_flip: 0       # likewise
    quarter_turn: 0        # likewise
    brightness: 0.15       # colour jitter; 0 turns this part off
    contrast: 0.15         # likewise
    saturation: 0.15       # likewise
    hue: 0.05              # likewise, as a share of the colour circle

schedules:                 # the most epochs, and how many without a better score end a run (null: keep the last)
  pretrained: {epochs: 4, patience: 5}       # for study.pretrained
  scratch: {epochs: 5, patience: 5}          # for study.scratch
  scratch_long: {epochs: 10, patience: 15}   # for study.scratch_long

compute:                   # how training runs
  device: auto             # cpu, cuda, mps, or auto for the best one present
  precision: auto          # fp32, fp16, bf16, or auto: mixed on CUDA and fp32 elsewhere

profile:                   # how costs are measured, at batch 1
  num_classes: null        # the size of the head; null for the most classes in any dataset
  threads: [1, 4]          # CPU thread counts; one above the usable cores is not measured
  warmup: 30               # untimed CPU passes
  rounds: 3                # timed rounds, interleaved between models
  passes: 100              # CPU passes in a round
  gpu_warmup: 50           # untimed GPU passes
  gpu_passes: 500          # timed GPU passes

runtimes: [torch]          # to rank what ships, add onnx, openvino, litert (each also with _int8) or ncnn

targets: {}                # other machines, as name: a file of timings (see `featherbench kit`) or a table

analysis:                  # editing this section retrains nothing
  pairs:                   # the models to compare on each dataset, as A minus B
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: scratch}
    - {a: efficientnetv2_s, b: efficientnet_b0, schedule: scratch}
    - {a: efficientnet_b0, b: repvit_m1, schedule: scratch}
    - {a: repvit_m1, b: efficientnetv2_s, schedule: scratch}
  all_pairs: false         # true compares every two models of a schedule
  replicates: 50000        # bootstrap replicates for a paired interval
  joint: [fp32_mib, cpu_1t_ms]   # the resources of the joint frontier
  choose_on: val           # the split that decides the budget table: val, or test as in the paper
  published: false         # true leads the report with the paper's questions, and gives its figures

require:                   # what the shipped model must do, in percent; editing this retrains nothing
  recall: {}               # the share of a class that it must find, as glass: 95
  precision: {}            # how often it must be right when it names a class
  accuracy_when_sure: null # it says "unsure" where it must, to be right this often otherwise
  confidence: 90           # how sure each of these must be to hold on new photos

budgets:                   # the report gives the best model under each, and leads with the first
  small: {fp32_mib: 10}    # at most 10 MiB of weights
  light: {gmacs: 0.01}     # at most 0.01 GMACs for an image
  fast: {cpu_1t_ms: 2}     # at most 2 ms on one CPU thread

# The paper preset: the 39 runs of "Do Newer Lightweight CNNs Perform Better Under Resource
# Constraints?" (Tasnim Shahriar, arXiv 2607.01984). It needs a GPU and many hours.

model: mobilenetv3_small   # the model in focus: dvc exp run -S model=mobilenetv4
schedule: pretrained       # the schedule that the focus model and its reference train under
reference: mobilenetv4     # what the focus model is compared with
image_size: 224            # the side of a model's input in pixels, or [height, width]
image_fit: stretch         # how a photo is brought to that shape: stretch, pad or crop
score: top1                # picks checkpoints and ranks models: top1, macro_f1 or balanced_accuracy

study:                     # one run for each model, dataset and seed of each schedule
  datasets: [cifar10, cifar100, tiny_imagenet]   # names from the datasets section
  seeds: [42]              # a list; three or more let intervals cover training noise well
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
  scratch: [efficientnet_b0, mobilenetv3_small, mobilenetv4]   # trained from random weights
  scratch_long: [efficientnet_b0]   # trained from random weights, for longer

variants: {}               # models with their own settings, as r18_64: {model: resnet18, image_size: 64}

weights: {}                # model: a hub id or a file, in place of its own ImageNet checkpoint

datasets:                  # where each dataset comes from
  cifar10:                 # 50,000 training and 10,000 test images in 10 classes
    path: null             # null downloads it; or give the archive, or a folder
  cifar100:                # the same numbers, in 100 classes
    path: null             # likewise
  tiny_imagenet:           # 100,000 and 10,000 images in 200 classes
    path: null             # likewise

split:                     # for the splits that a dataset does not bring
  val_fraction: 0.1        # the share of each class's training images held out for validation
  test_fraction: 0.2       # the share of each class's images held out for the test
  seed: 42                 # fixes the splits, whatever the training seeds
  folds: null              # with few images, 5: each seed validates on its own fold, so list as many

teacher:                   # a large frozen model that teaches recipes with distil, and checks labels
  model: null              # a timm or Hugging Face encoder; null is facebook/dinov2-small, if any distils
  image_size: null         # the side of its input; null for its usual one
  most_unlabelled: null    # how many of a dataset's unlabelled photos to use; null for all

recipe:                    # the same for every run
  lr: 0.0003               # AdamW's learning rate in the first epoch
  min_lr: 0.000003         # where the cosine schedule ends
  weight_decay: 0.0001     # AdamW's decoupled weight decay
  betas: [0.9, 0.999]      # AdamW's decay rates
  eps: 1.0e-8              # AdamW's epsilon
  clip_norm: 1.0           # the largest gradient norm
  label_smoothing: 0.1     # in the cross-entropy loss
  class_weights: false     # true weighs each class by the inverse of its frequency
  batch_size: 32           # images in a training step; the last partial batch is dropped
  eval_batch_size: 64      # images in an evaluation step
  refresh_batch_norm: false # recompute batch-norm statistics before each validation
  normalization: imagenet  # the pretrained checkpoint's own mean and deviation, or imagenet
  warmup: null             # the share of steps over which lr rises, and it then moves each step; or null
  fine_tune: false         # pretrained runs: probe the head, fix batch norm, and scale lr to the weights
  frozen: 0                # pretrained runs: the share of the network, from its input, that does not train
  squeezenet_bias: 0       # where SqueezeNet's new head starts, which keeps its ReLU open
  distil: false            # true learns from the teacher too, and from unlabelled photos
  augment:                 # drawn anew for each image in each epoch
    crop_scale: [0.8, 1.0] # the crop's share of the image's area
    crop_ratio: [0.9, 1.1] # the crop's width over its height
    flip: 0.5              # the chance of a horizontal flip; 0 turns it off
    brightness: 0.15       # colour jitter; 0 turns this part off
    contrast: 0.15         # likewise
    saturation: 0.15       # likewise
    hue: 0.05              # likewise, as a share of the colour circle

schedules:                 # the most epochs, and how many without a better score end a run
  pretrained: {epochs: 20, patience: 5}      # for study.pretrained
  scratch: {epochs: 20, patience: 5}         # for study.scratch
  scratch_long: {epochs: 100, patience: 15}  # for study.scratch_long

compute:                   # how training runs
  device: auto             # cpu, cuda, mps, or auto for the best one present
  precision: auto          # fp32, fp16, bf16, or auto: mixed on CUDA and fp32 elsewhere

profile:                   # how costs are measured, at batch 1
  num_classes: 200         # the size of the head; null for the most classes in any dataset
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
    - {a: efficientnetv2_s, b: efficientnet_b0, schedule: pretrained}
    - {a: efficientnet_b0, b: repvit_m1, schedule: pretrained}
    - {a: repvit_m1, b: efficientnetv2_s, schedule: pretrained}
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: pretrained}
    - {a: mobilenetv3_small, b: mobilenetv4, schedule: scratch}
  all_pairs: false         # true compares every two models of a schedule
  replicates: 50000        # bootstrap replicates for a paired interval
  joint: [fp32_mib, cpu_1t_ms]   # the resources of the joint frontier
  choose_on: test          # the split that decides the budget table: val, or test as in the paper
  published: true          # true leads the report with the paper's questions, and gives its figures

require:                   # what the shipped model must do, in percent; editing this retrains nothing
  recall: {}               # the share of a class that it must find, as glass: 95
  precision: {}            # how often it must be right when it names a class
  accuracy_when_sure: null # it says "unsure" where it must, to be right this often otherwise
  confidence: 90           # how sure each of these must be to hold on new photos

budgets:                   # the report gives the best model under each, and leads with the first
  small: {fp32_mib: 10}    # at most 10 MiB of weights
  light: {gmacs: 0.2}      # at most 0.2 GMACs for an image
  fast: {cpu_1t_ms: 20}    # at most 20 ms on one CPU thread
  fast_gpu: {gpu_ms: 5}    # at most 5 ms on the GPU

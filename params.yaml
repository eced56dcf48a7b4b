# The settings of this workspace. A missing key takes its default; an unknown key is an error.
# `dvc repro` reruns only the stages that depend on a changed value.

format: 3  # The version of this file's format. Do not change it.

classes: [fire, smoke]  # The classes to detect. `import` matches a source's classes to these by name.

checks:  # Data validation. A failed check stops the run before training.
  min_train_images: 100  # Minimum number of images in train.
  min_eval_images: 30  # Minimum number of images in val, and in test.
  min_boxes_per_class: 5  # Minimum number of boxes of each class in train, in val and in test.
  max_negative_share: 0.9  # Maximum fraction of train images without fire or smoke.

train:  # Common to the teacher and the student. `auto` takes the detector's own default.
  imgsz: 320  # The longer side of the network's input in pixels: a multiple of 32, or auto.
  batch: auto  # Batch size, summed over all processes.
  device: auto  # auto uses CUDA if it is available; cuda requires it; cpu never uses it.
  processes: auto  # Number of DDP processes. auto is one for each GPU, and one on a CPU.
  seed: 0  # Random seed of the new layers' weights, the image order and the augmentation.
  mosaic: auto  # Probability that a sample is a four-image mosaic. Off in the last 10% of epochs.
  interference: auto  # Added mosaics of a fire among hard negatives, as a fraction of train.
  scale: auto  # Random scaling: 0.5 is a factor from 0.5 to 1.5.
  colour: auto  # Random change of saturation and brightness: 0.4 is up to 40% either way.
  backbone_lr: auto  # The pretrained layers' learning rate, as a fraction of the new layers'.
  freeze_stem: auto  # true freezes the pretrained layers before stride 8, which trains faster.
  weight_decay: auto  # The optimiser's weight decay.
  hard_repeats: 3  # Repeats per epoch of each reviewed image that the model got wrong.

teacher:  # The larger model, used only to train the student.
  model: mobilenetv4_conv_small.e2400_r224_in1k  # As student.model, or none for no teacher.
  options: {}  # As student.options.
  start: champion  # Initial weights: none, champion (its teacher), or a firemlops weights file.
  epochs: 8  # Number of epochs, or auto. The epoch with the best val score is kept.
  warm_epochs: 0  # Epochs from the champion's teacher: 0 reuses it unchanged; none is `epochs`.
  minutes: none  # A time limit, or none. The learning-rate schedule is shortened to fit.
  lr: auto  # Peak learning rate, with a warm-up and cosine decay.

student:  # The model that is exported, gated and promoted.
  model: spark  # A name from `firemlops models`, a timm backbone, or an Ultralytics name or .pt file.
  options: {}  # The detector's own options, such as {attention: cbam} for tiny-eca-l3.
  start: champion  # Initial weights: none, champion, or a firemlops weights file.
  epochs: 24  # Number of epochs, or auto. The epoch with the best val score is kept.
  warm_epochs: 2  # Epochs from the champion, at a quarter of `lr`; none is the full schedule.
  minutes: none  # A time limit, or none. The learning-rate schedule is shortened to fit.
  lr: auto  # Peak learning rate, with a warm-up and cosine decay.
  distill: auto  # Initial weight of the distillation loss, which decays to 0. 0 uses only labels.
  pseudo_labels: none  # A score threshold, such as 0.6, for the teacher's labels on pool images; or none.

export:
  nms_iou: 0.5  # IoU threshold of non-maximum suppression within a class.
  tolerance: 0.001  # Maximum difference between ONNX and torch: in a score, or as a fraction of imgsz.
  false_alarm_budget: none  # none maximises F1 on val; 0.02 maximises recall at 2% false alarms.

evaluate:
  small_area: 0.005  # A box below this fraction of its image's area is a small fire.
  timed_frames: 100  # Number of frames timed for FPS, at batch size 1, after a warm-up.

gate:  # A candidate is promoted only if it passes every rule here on test.
  floors:  # Minimum values of higher-is-better metrics. A metric that is none or unlisted has no limit.
    f1: 0.35  # Box F1, at the thresholds chosen on val.
    ap50: 0.35  # Average precision at IoU 0.5.
    ap: 0.15  # Average precision over IoU 0.5 to 0.95.
    fps: 25  # Frames per second at batch size 1, on the machine that runs the gate.
  ceilings:  # Maximum values of lower-is-better metrics.
    false_alarm_rate: 0.2  # Fraction of images without fire or smoke that raise an alarm.
    small_miss_rate: 0.9  # Fraction of small fires that are missed.
  max_loss:  # Maximum regression against the champion, with both scored on the current test set.
    ap50: 0.0  # The primary metric: no regression is allowed.
    f1: 0.02  # Maximum decrease in box F1.
    recall: 0.05  # Maximum decrease in box recall.
    false_alarm_rate: 0.03  # Maximum increase in the false-alarm rate.
  guarded: [ap50, ap, f1, recall, image_recall, false_alarm_rate, small_miss_rate]  # No significant regression.
  slices: [class, size, source, tag, light]  # The kinds of slice in which `guarded` also applies.
  confidence: 0.95  # Confidence level of the paired bootstrap for a regression. Lower is stricter.
  max_slowdown: 0.2  # Maximum fraction of the champion's speed to lose, in interleaved timings; or none.
  min_cases: 20  # A gated metric with a support of fewer boxes or images blocks promotion.
  wait_for_approval: false  # With true, a candidate that passes waits for `firemlops promote`.

review:
  budget: 100  # Maximum number of images that one run adds to the review queue.
  unsure_from: 0.3  # A pool image is uncertain from this fraction of its threshold (a score of 0.1 or more).
  random_share: 0.05  # Fraction of the budget for randomly sampled pool images.
  teacher_frames: 1000  # Maximum number of pool images that the teacher searches for small fires per run.

registry:
  name: fire-detector  # The name of the MLflow registered model and its experiment.
  keep_versions: 60  # Older versions are deleted, except former champions; none keeps all.

night:  # The nightly run.
  schedule: 0 2 * * *  # The cron expression at which `firemlops up` starts a run; or none.
  timezone: UTC  # The schedule's time zone, such as Europe/Lisbon.
  min_new_labels: 1  # Minimum number of new or changed train and val images that triggers retraining.
  scratch_days: 7  # Days after a training from scratch until the next training is one too; or none.
  deadline_hours: 20  # Timeout of the training, which the next run resumes; or none.
  git_remote: none  # The git remote that runs pull from and push to, once it exists; or none.
  gpu_pool: none  # A Prefect work pool to train on, such as gpu. none trains on this machine.
  webhook: none  # A Prefect block that receives each summary, such as slack-webhook/fires; or none.

# How each preset differs from the params.yaml that ships with firemlops.
cpu:
  # The checkout's params.yaml has none, so that it never pushes to the project's own origin.
  night: &night {git_remote: origin}
demo:
  night: *night
  checks: {min_train_images: 20, min_eval_images: 10, min_boxes_per_class: 1}
  train: {imgsz: 160, mosaic: 0.0, scale: 0.3}
  teacher: {start: none, epochs: 3}
  student: {start: none, epochs: 6}
  gate:
    floors: {f1: 0.15, ap50: 0.12, ap: 0.04, fps: 10}
    ceilings: {false_alarm_rate: 0.6, small_miss_rate: none}
    max_loss: {f1: 0.05, recall: 0.1, false_alarm_rate: 0.05}
    guarded: [ap50, ap, f1, recall, image_recall, false_alarm_rate]
    min_cases: 5
  review: {budget: 300}
gpu:
  night: *night
  train: {imgsz: 640, batch: 32, device: cuda, mosaic: 1.0}
  teacher: {model: mobilenetv2_100.ra_in1k, epochs: 100, warm_epochs: 10}
  student: {epochs: 100, warm_epochs: 20}

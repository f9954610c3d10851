model:
  class_path: lightning_modules.DetectorModule
  false_alarm_rate: 0.1
  network:
    class_path: pixward.detection.ViewDetector
    classifier: {class_path: pixward_lab.runs.network, run: classifier.yaml}
    image_shape: [1, 28, 28]
    views: {class_path: pixward.detection.ShiftsAndRotations, reach: 1, angles: [15], jitter: 5}
    features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 2}
    hidden: [4]
data:
  class_path: datamodules.Adversarial
  base: {class_path: datamodules.Digits, batch_size: 16, train_limit: 1024, val_limit: 60, test_limit: 4, predict_limit: 12}
  examples: [{class_path: pixward_lab.runs.examples, run: classifier.yaml}]
  batch_size: 4
  draws: 2
  held_out: 40
trainer.max_epochs: 2
test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      name: white_box
      attack: {class_path: attacks.WhiteBox, attack: {class_path: attacks.FastL2, steps: 4, retries: 0}}
    - class_path: attacks.callbacks.EvaluateAttack
      name: adaptive
      attack: {class_path: attacks.Adaptive, steps: 4, checks: 2, caution: 1, pushes: 1, retries: 0}

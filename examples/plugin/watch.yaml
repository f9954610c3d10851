model:
  class_path: lightning_modules.DetectorModule
  network:
    class_path: pixward.detection.ViewDetector
    classifier: {class_path: pixward_lab.runs.network, run: net.yaml}
    image_shape: [1, 12, 16]
    views: {class_path: pixward.detection.ShiftsAndRotations, max_shift: 1}
  optimizer: {class_path: torch.optim.Adam, lr: 0.01}
data:
  class_path: datamodules.Adversarial
  base: {class_path: mine.Halves}
  examples:
    - {class_path: pixward_lab.runs.examples, run: net.yaml}
trainer.max_epochs: 10

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      attack: {class_path: mine.SignedGradientAttack, step_size: 0.03}

model:
  class_path: lightning_modules.ClassifierModule
  network: {class_path: mine.Net, width: 8}
  optimizer: {class_path: torch.optim.Adam, lr: 0.01}
data: {class_path: mine.Halves}
trainer.max_epochs: 5

predict:
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      attack: {class_path: mine.SignedGradientAttack, step_size: 0.03}

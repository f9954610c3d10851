description: A CNN on the embedded digits, adversarially trained for L∞ 0.2 in about a minute
extends: robust/mnist

model.network: {widths: [16, 32], hidden_width: 100}
data:
  class_path: datamodules.Digits
  batch_size: 50
trainer.max_epochs: 10

fit:
  data.val_limit: 200
  trainer.check_val_every_n_epoch: 1
  trainer.callbacks:
    - class_path: attacks.callbacks.AdversarialTraining
      attack: {class_path: attacks.PGD, epsilon: 0.2, steps: 3, step_size: 0.1}
      warmup_fraction: 0.3

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      attack: {class_path: attacks.Ensemble, epsilon: 0.2}

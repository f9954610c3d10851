description: A CNN on MNIST, adversarially trained for L∞ 76/255; the classifier of guard/mnist-robust

model:
  class_path: lightning_modules.ClassifierModule
  network:
    class_path: pixward.networks.StridedCNN
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.002, weight_decay: 0.02}
data:
  class_path: datamodules.MNIST
  batch_size: 100
  eval_batch_size: 250
trainer.max_epochs: 12

fit:
  data: {val_limit: 600, eval_batch_size: 600}
  trainer.check_val_every_n_epoch: 4
  trainer.callbacks:
    - class_path: attacks.callbacks.AdversarialTraining
      # Training slightly above the evaluated budget leaves a margin at that budget.
      attack: {class_path: attacks.PGD, epsilon: 0.33, steps: 5, step_size: 0.11}
      # Short gradient attacks overestimate MNIST models by several points, and select the wrong epoch.
      validation_attack: {class_path: attacks.Ensemble, epsilon: 76/255}
      warmup_fraction: 0.3

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      attack: {class_path: attacks.Ensemble, epsilon: 76/255}
      limit: 1000

# Examples for the detector. Too few succeed at 76/255, so their budget is larger.
predict:
  data.predict_limit: 5000
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      name: oblivious
      attack: {class_path: attacks.PGD, epsilon: 88/255, steps: 20}

budgets:
  quick:
    data: {train_limit: 384, val_limit: 16, test_limit: 16, batch_size: 32}
    model.network: {widths: [8, 16], hidden_width: 32}
    trainer.max_epochs: 1
    fit:
      trainer.check_val_every_n_epoch: 1
      trainer.callbacks:
        - class_path: attacks.callbacks.AdversarialTraining
          attack: {class_path: attacks.PGD, epsilon: 0.1, steps: 2}
    test:
      trainer.callbacks: []
    predict:
      data.predict_limit: 384
      trainer.callbacks:
        - class_path: attacks.callbacks.WriteExamples
          name: oblivious
          attack: {class_path: attacks.PGD, epsilon: 0.5, steps: 3}

description: A ResNet on CIFAR-10, adversarially trained for L∞ 8/255; the classifier of guard/cifar10-robust

model:
  class_path: lightning_modules.ClassifierModule
  network:
    class_path: pixward.networks.ResNet
  optimizer:
    class_path: lightning_modules.Muon
    init_args: {lr: 0.3}
data:
  class_path: datamodules.CIFAR10
  flip: true
  max_shift: 1
  val_fraction: 0.06
  batch_size: 256
  eval_batch_size: 250
trainer.max_epochs: 10

fit:
  data.val_limit: 500
  trainer.check_val_every_n_epoch: 2
  trainer.callbacks:
    - class_path: attacks.callbacks.AdversarialTraining
      attack: {class_path: attacks.PGD, epsilon: 8/255, steps: 2, step_size: 6/255}
      warmup_fraction: 0.1

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      attack: {class_path: attacks.Ensemble, epsilon: 8/255}
      limit: 1000

predict:
  data.predict_limit: 4000
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      name: oblivious
      attack: {class_path: attacks.PGD, epsilon: 8/255, steps: 10}

budgets:
  quick:
    data: {train_limit: 384, val_limit: 16, test_limit: 16, batch_size: 32}
    model.network.widths: [8, 16]
    trainer.max_epochs: 1
    fit:
      trainer.check_val_every_n_epoch: 1
      trainer.callbacks:
        - class_path: attacks.callbacks.AdversarialTraining
          attack: {class_path: attacks.PGD, epsilon: 8/255, steps: 2}
    test:
      trainer.callbacks: []
    predict:
      data.predict_limit: 384
      trainer.callbacks:
        - class_path: attacks.callbacks.WriteExamples
          name: oblivious
          attack: {class_path: attacks.PGD, epsilon: 0.5, steps: 3}

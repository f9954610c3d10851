model:
  class_path: lightning_modules.ClassifierModule
  network: {class_path: pixward.networks.CNN, widths: [4, 4, 4, 4, 16, 16], dropout: 0}
  optimizer: {class_path: torch.optim.Adam, lr: 0.01}
data: {class_path: datamodules.Digits, batch_size: 16, train_limit: 1024, val_limit: 60, test_limit: 4, predict_limit: 12}
trainer.max_epochs: 2
predict:
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      attack: {class_path: attacks.FastL2, steps: 8}
test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      name: carlini_wagner
      attack: {class_path: attacks.CarliniWagner, searches: 2, steps: 20, first_constant: 3, learning_rate: 0.3}
    - class_path: attacks.callbacks.EvaluateAttack
      name: mixture
      attack:
        class_path: attacks.Mixture
        attacks: [{class_path: attacks.PGD, epsilon: 0.3, steps: 5}, {class_path: attacks.FGSM, epsilon: 0.3}]

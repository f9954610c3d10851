model:
  class_path: lightning_modules.ClassifierModule
  network: {class_path: pixward.networks.CNN, widths: [2, 2, 2, 2, 4, 4]}
  one_cycle: false
data: {class_path: datamodules.Digits, train_limit: 32, val_limit: 40, test_limit: 2, predict_limit: 2}
trainer.max_epochs: 1

model:
  class_path: lightning_modules.SanitizerModule
  network: {class_path: pixward.networks.DenseVAE, latent: 2, widths: [2, 2, 2]}
data: {class_path: datamodules.Digits, batch_size: 16, train_limit: 32, val_limit: 60, test_limit: 4, predict_limit: 12, size: 32}
trainer.max_epochs: 1
test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateHiding
      hider: {class_path: pixward_lab.runs.network, run: ddh.yaml}
      reader: {class_path: pixward_lab.runs.network, run: classifier.yaml}
      reader_size: 28

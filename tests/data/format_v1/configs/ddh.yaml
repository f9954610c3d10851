model:
  class_path: lightning_modules.HiderModule
  network: {class_path: pixward.hiding.DDH, residual: 0.05, encoder: {class_path: pixward.networks.HalfResolution, inputs: 2, outputs: 1, width: 2, blocks: 1}, decoder: {class_path: pixward.networks.HalfResolution, inputs: 1, outputs: 1, width: 2, blocks: 1}}
  hazards: [{class_path: pixward.filters.GaussianNoise}, {class_path: pixward.filters.JPEG}]
data: {class_path: datamodules.Digits, batch_size: 16, train_limit: 32, val_limit: 60, test_limit: 4, predict_limit: 12, size: 32}
trainer.max_epochs: 1

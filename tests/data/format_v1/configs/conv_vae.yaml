model:
  class_path: lightning_modules.SanitizerModule
  network: {class_path: pixward.networks.ConvVAE, channels: 1, latent: 1, width: 2, dither: 2}
data: {class_path: datamodules.Digits, batch_size: 16, train_limit: 32, val_limit: 60, test_limit: 4, predict_limit: 12, size: 32}
trainer.max_epochs: 1

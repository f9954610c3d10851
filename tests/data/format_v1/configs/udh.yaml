model:
  class_path: lightning_modules.HiderModule
  network:
    class_path: pixward.hiding.UDH
    encoder: {class_path: pixward.networks.UNet, inputs: 1, outputs: 1, widths: [2, 2]}
    decoder: {class_path: pixward.networks.RevealCNN, channels: 1, widths: [2]}
data: {class_path: datamodules.Digits, batch_size: 16, train_limit: 32, val_limit: 60, test_limit: 4, predict_limit: 12, size: 32}
trainer.max_epochs: 1

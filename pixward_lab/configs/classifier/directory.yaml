description: A small ResNet on your own images; needs --data.root DIR, with one subdirectory per class

model:
  class_path: lightning_modules.ClassifierModule
  network:
    class_path: pixward.networks.ResNet
    channels: ${data.channels}
    size: ${data.size}
    classes: ${data.class_count}
    widths: [32, 64, 128]
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.005, weight_decay: 0.05}
data:
  class_path: datamodules.ImageFolder
  batch_size: 32
  max_shift: 2
trainer.max_epochs: 15

budgets:
  quick:
    data: {train_limit: 256, val_limit: 32, test_limit: 32}
    model.network.widths: [8, 16]
    trainer.max_epochs: 1

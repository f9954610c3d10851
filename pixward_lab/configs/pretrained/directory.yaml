description: Fine-tunes a timm model on --data.root DIR; give it after classifier/directory or robust/directory

model:
  class_path: lightning_modules.FineTuningModule
  network:
    class_path: pixward.networks.Pretrained
    name: timm:resnet18.a1_in1k
    classes: ${data.class_count}
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.001, weight_decay: 0.05}
data:
  class_path: datamodules.ImageFolder
  size: 224
  channels: 3
  batch_size: 32
trainer.max_epochs: 5

budgets:
  quick:
    data.size: 32
    trainer.max_epochs: 1

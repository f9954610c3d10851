description: A gated pyramid for images of any size, trained on a directory of photos

model:
  class_path: lightning_modules.PyramidModule
  network: {class_path: pixward.networks.Pyramid}
  leakage_weights: {grain: 100, colour: 150, blocks: 7}
  optimizer:
    class_path: torch.optim.Adam
    init_args: {lr: 0.02}
data:
  class_path: datamodules.Photos
  batch_size: 8
  eval_batch_size: 16
  val_limit: 128
trainer:
  max_epochs: 1
  gradient_clip_val: 20

budgets:
  quick:
    data: {crops_per_photo: 2, train_limit: 16, val_limit: 4, test_limit: 4}
  paper:
    trainer.max_epochs: 20

description: Universal deep hiding on CIFAR-10
extends: udh/mnist

model.network:
  encoder: {inputs: 3, outputs: 3, width: 32}
  decoder: {inputs: 3, outputs: 3, width: 40, blocks: 2}
model.container_psnr: 37.5
data: {class_path: datamodules.CIFAR10, batch_size: 16, val_limit: 1000}
trainer.max_epochs: 4

budgets:
  paper:
    model.network: {encoder: {inputs: 3, outputs: 3}, decoder.channels: 3}

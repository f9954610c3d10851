description: Dependent deep hiding on CIFAR-10
extends: ddh/mnist

model.network:
  encoder: {inputs: 6, outputs: 3, width: 32}
  decoder: {inputs: 3, outputs: 3}
model.container_psnr: 37.5
data: {class_path: datamodules.CIFAR10, batch_size: 16, val_limit: 1000}
trainer.max_epochs: 3

budgets:
  paper:
    model.network: {encoder: {inputs: 6, outputs: 3}, decoder.channels: 3}

description: Universal deep hiding on MNIST; small networks, or the published U-Net at the paper budget
extends: ddh/mnist

model.network:
  class_path: pixward.hiding.UDH
  encoder: {class_path: pixward.networks.HalfResolution, inputs: 1, outputs: 1, width: 24, blocks: 1}
  decoder: {class_path: pixward.networks.HalfResolution, inputs: 1, outputs: 1, width: 32, blocks: 3, gain: 8}
model.container_psnr: 35.2
trainer.max_epochs: 5

budgets:
  paper:
    model.network:
      class_path: pixward.hiding.UDH
      encoder: {class_path: pixward.networks.UNet, inputs: 1, outputs: 1}
      decoder: {class_path: pixward.networks.RevealCNN, channels: 1}

description: Dependent deep hiding on MNIST; small networks, or the published U-Net at the paper budget

model:
  class_path: lightning_modules.HiderModule
  network:
    class_path: pixward.hiding.DDH
    residual: 0.05
    encoder: {class_path: pixward.networks.HalfResolution, inputs: 2, outputs: 1, width: 24, blocks: 1}
    decoder: {class_path: pixward.networks.HalfResolution, inputs: 1, outputs: 1, width: 32, blocks: 2, gain: 8}
  container_psnr: 36.5
  optimizer:
    class_path: torch.optim.Adam
    init_args: {lr: 0.002}
data:
  class_path: datamodules.MNIST
  size: 32
  batch_size: 16
  val_limit: 1000
trainer:
  max_epochs: 1
  gradient_clip_val: 0.05

budgets:
  quick:
    data: {train_limit: 128, val_limit: 32, test_limit: 32}
    trainer.max_epochs: 1
  paper:
    model:
      network:
        class_path: pixward.hiding.DDH
        encoder: {class_path: pixward.networks.UNet, inputs: 2, outputs: 1}
        decoder: {class_path: pixward.networks.RevealCNN, channels: 1}
        residual: null
      container_psnr: null
      optimizer: {lr: 0.001, betas: [0.5, 0.999]}
      one_cycle: false
    data: {batch_size: 44, val_limit: null}
    trainer: {max_epochs: 30, gradient_clip_val: null}

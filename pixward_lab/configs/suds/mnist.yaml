description: The paper's dense VAE on MNIST; test hides secrets with LSB, DDH and UDH

model:
  class_path: lightning_modules.SanitizerModule
  network:
    class_path: pixward.networks.DenseVAE
    channels: 1
    latent: 128
  optimizer:
    class_path: torch.optim.Adam
    init_args: {lr: 0.002}
data:
  class_path: datamodules.MNIST
  size: 32
  batch_size: 64
  val_limit: 2000
trainer:
  max_epochs: 8

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateHiding
      name: lsb
      hider: {class_path: pixward.hiding.LSB}
      classifier: &classifier {class_path: pixward_lab.runs.network, run: classifier/mnist}
      classifier_input_size: 28
    - class_path: attacks.callbacks.EvaluateHiding
      name: ddh
      hider: {class_path: pixward_lab.runs.network, run: ddh/mnist}
      classifier: *classifier
      classifier_input_size: 28
    - class_path: attacks.callbacks.EvaluateHiding
      name: udh
      hider: {class_path: pixward_lab.runs.network, run: udh/mnist}
      classifier: *classifier
      classifier_input_size: 28

budgets:
  quick:
    data: {train_limit: 128, val_limit: 32, test_limit: 64}
    trainer.max_epochs: 1
  paper:
    model: {optimizer.lr: 0.0001, one_cycle: false}
    data: {batch_size: 128, val_limit: null}
    trainer.max_epochs: 100

description: The convolutional VAE on MNIST, for gray images of any size; ships as Sanitizer.load("mnist")
extends: suds/mnist

model:
  network: {class_path: pixward.networks.ConvVAE, channels: 1, latent: 1, width: 24}
  kl_weight: 10
  optimizer.lr: 0.004
data.batch_size: 16
trainer:
  max_epochs: 1
  gradient_clip_val: 500

budgets:
  paper:
    model: {optimizer.lr: 0.002, one_cycle: true}

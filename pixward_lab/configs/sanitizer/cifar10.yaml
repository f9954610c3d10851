description: The convolutional VAE on CIFAR-10, for color images of any size; ships as Sanitizer.load("cifar10")
extends: suds/cifar10

model:
  network: {class_path: pixward.networks.ConvVAE, channels: 3, latent: 8, width: 32, dither: 5.3}
  kl_weight: 25
  optimizer.lr: 0.004
data.batch_size: 16
trainer:
  max_epochs: 2
  gradient_clip_val: 500

budgets:
  paper:
    model: {optimizer.lr: 0.002, one_cycle: true}

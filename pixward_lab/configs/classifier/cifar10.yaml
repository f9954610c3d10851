description: Carlini's CNN on CIFAR-10; predict writes the example sets for detector/cifar10
extends: classifier/mnist

model:
  network: {channels: 3, size: 32, widths: [64, 64, 128, 128, 256, 256]}
  optimizer:
    class_path: torch.optim.SGD
    init_args: {lr: 0.06, momentum: 0.9, nesterov: true, weight_decay: 1.0e-3}
data:
  class_path: datamodules.CIFAR10
  flip: true
  batch_size: 64
trainer.max_epochs: 7

predict:
  # The classifier is more confident on its training images, so the detector trains on held-out ones.
  data: {predict_split: val, predict_limit: 1280}

budgets:
  quick:
    data: {train_limit: 512, val_limit: 128, test_limit: 16}
    model: {network.widths: [8, 8, 16, 16, 32, 32], optimizer.lr: 0.03}
    predict:
      data: {predict_split: train, predict_limit: 256}
  paper:
    predict:
      data.predict_split: train

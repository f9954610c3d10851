description: The paper's dense VAE on CIFAR-10
extends: suds/mnist

model.network.channels: 3
data: {class_path: datamodules.CIFAR10, batch_size: 64, val_limit: 2000}

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateHiding
      name: lsb
      hider: {class_path: pixward.hiding.LSB}
    - class_path: attacks.callbacks.EvaluateHiding
      name: ddh
      hider: {class_path: pixward_lab.runs.network, run: ddh/cifar10}
    - class_path: attacks.callbacks.EvaluateHiding
      name: udh
      hider: {class_path: pixward_lab.runs.network, run: udh/cifar10}

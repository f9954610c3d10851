description: The paper's detector DA on CIFAR-10
extends: detector/mnist

model.network:
  classifier.run: classifier/cifar10
  image_shape: [3, 32, 32]
  views.angles: [-50, -25, 0, 25, 50]
  hidden: [128, 32]
data:
  base: {class_path: datamodules.CIFAR10}
  examples:
    - {class_path: pixward_lab.runs.examples, run: classifier/cifar10, name: kappa_0}
    - {class_path: pixward_lab.runs.examples, run: classifier/cifar10, name: kappa_20}
    - {class_path: pixward_lab.runs.examples, run: classifier/cifar10, name: kappa_40}
  batch_size: 128
  max_held_out_count: 1000

description: The detector on robust/cifar10 after two rounds of informed examples
extends: detector/cifar10-robust-round2

data:
  examples+:
    - {class_path: pixward_lab.runs.examples, run: detector/cifar10-robust-round2, name: informed}

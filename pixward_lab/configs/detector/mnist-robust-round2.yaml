description: detector/mnist-robust-round1, also trained on the informed examples that evade it
extends: detector/mnist-robust-round1

data:
  examples+:
    - {class_path: pixward_lab.runs.examples, run: detector/mnist-robust-round1, name: informed}

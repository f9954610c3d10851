description: The detector on robust/mnist after two rounds of informed examples
extends: detector/mnist-robust-round2

data:
  examples+:
    - {class_path: pixward_lab.runs.examples, run: detector/mnist-robust-round2, name: informed}

description: A 45-view detector on the embedded digits, with rank-ordered features that need fewer examples
extends: detector/mnist

model.network:
  classifier.run: classifier/digits
  features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 3}
data:
  base: {class_path: datamodules.Digits}
  examples:
    - {class_path: pixward_lab.runs.examples, run: classifier/digits, name: kappa_0}
  batch_size: 64
trainer.max_epochs: 10

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: oblivious
      attack: {class_path: attacks.FastL2}

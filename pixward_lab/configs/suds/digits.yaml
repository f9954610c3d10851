description: The paper's dense VAE on the embedded digits
extends: suds/mnist

data: {class_path: datamodules.Digits, size: 32, batch_size: 32}
trainer.max_epochs: 8

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateHiding
      name: lsb
      hider: {class_path: pixward.hiding.LSB}
      classifier: &classifier {class_path: pixward_lab.runs.network, run: classifier/digits}
      classifier_input_size: 28
    - class_path: attacks.callbacks.EvaluateHiding
      name: ddh
      hider: {class_path: pixward_lab.runs.network, run: ddh/digits}
      classifier: *classifier
      classifier_input_size: 28
    - class_path: attacks.callbacks.EvaluateHiding
      name: udh
      hider: {class_path: pixward_lab.runs.network, run: udh/digits}
      classifier: *classifier
      classifier_input_size: 28

description: Carlini's CNN on the embedded digits; predict writes the example sets for detector/digits
extends: classifier/mnist

data:
  class_path: datamodules.Digits
  batch_size: 32
trainer.max_epochs: 5

predict:
  data.predict_limit: 640
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_0
      attack: {class_path: attacks.FastL2, confidence: 0}

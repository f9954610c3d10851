description: A five-pass detector on MNIST, chosen by the views study; ships as Guard.load("mnist")
extends: detector/mnist

model.network:
  views:
    class_path: pixward.detection.Warps
    views:
      - {blur: 1, noise: 0.2}
      - {noise: 0.2}
      - {angle: -15, noise: 0.2}
      - {angle: 20, zoom: 0.75, noise: 0.2}
    jitter: 10
    shift_jitter: 1
    zoom_jitter: 0.05
  features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 3}
data:
  observations_per_image: 2
  examples+:
    - {class_path: pixward_lab.runs.examples, run: classifier/mnist, name: kappa_3}
    - {class_path: pixward_lab.runs.examples, run: classifier/mnist, name: kappa_10}

test:
  data.base.test_limit: 2048
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_0
      attack: {class_path: attacks.FastL2, confidence: 0}
      limit: 640
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_20
      attack: {class_path: attacks.FastL2, confidence: 20}
      limit: 640
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_40
      attack: {class_path: attacks.FastL2, confidence: 40}
      limit: 640
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: adaptive
      attack: {class_path: attacks.Adaptive, draws: 4}
      limit: 52

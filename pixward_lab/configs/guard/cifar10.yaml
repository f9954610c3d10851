description: A five-pass detector on CIFAR-10, chosen by the views study; ships as Guard.load("cifar10")
extends: detector/cifar10

model.network:
  views:
    class_path: pixward.detection.Warps
    views: [{zoom: 0.8}, {flip: true, angle: 15}, {flip: true, noise: 0.05}, {angle: -10, blur: 1}]
    jitter: 20
    shift_jitter: 2
    zoom_jitter: 0.1
    fill: reflection
  features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 3}
data:
  examples+:
    - {class_path: pixward_lab.runs.examples, run: classifier/cifar10, name: kappa_3}
    - {class_path: pixward_lab.runs.examples, run: classifier/cifar10, name: kappa_10}

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_0
      attack: {class_path: attacks.FastL2, confidence: 0}
      limit: 256
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_20
      attack: {class_path: attacks.FastL2, confidence: 20}
      limit: 256
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: kappa_40
      attack: {class_path: attacks.FastL2, confidence: 40}
      limit: 256
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: adaptive
      attack: {class_path: attacks.Adaptive, draws: 4}
      limit: 26

description: A detector on robust/mnist, trained on oblivious examples; predict writes informed ones

model:
  class_path: lightning_modules.DetectorModule
  network:
    class_path: pixward.detection.ViewDetector
    classifier: {class_path: pixward_lab.runs.network, run: robust/mnist}
    image_shape: [1, 28, 28]
    views:
      class_path: pixward.detection.Warps
      views: [{blur: 1, noise: 0.2}, {noise: 0.2}, {angle: -15, noise: 0.2}, {angle: 20, zoom: 0.75, noise: 0.2}]
      jitter: 10
      shift_jitter: 1
      zoom_jitter: 0.05
    features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 2}
    hidden: []
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.03, weight_decay: 0.05}
data:
  class_path: datamodules.Adversarial
  base: {class_path: datamodules.MNIST}
  examples:
    - {class_path: pixward_lab.runs.examples, run: robust/mnist, name: oblivious}
  batch_size: 256
trainer.max_epochs: 10

test:
  data: {examples: [], base.test_limit: 1000}
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      name: oblivious
      attack: {class_path: attacks.PGD, epsilon: 76/255}

predict:
  data: {examples: [], base: {predict_limit: 1280, eval_batch_size: 1000}}
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      name: informed
      attack: {class_path: attacks.Informed, epsilon: 88/255, steps: 15, full_suite: false}

budgets:
  quick:
    data: {max_held_out_count: 32, batch_size: 32}
    trainer.max_epochs: 1
    test:
      data.base.test_limit: 16
    predict:
      data.base.predict_limit: 8
      trainer.callbacks:
        - class_path: attacks.callbacks.WriteExamples
          name: informed
          attack: {class_path: attacks.Informed, epsilon: 88/255, steps: 1, full_suite: false}

description: A detector on robust/cifar10, trained on oblivious examples; predict writes informed ones

model:
  class_path: lightning_modules.DetectorModule
  network:
    class_path: pixward.detection.ViewDetector
    classifier: {class_path: pixward_lab.runs.network, run: robust/cifar10}
    image_shape: [3, 32, 32]
    views:
      class_path: pixward.detection.Warps
      views: [{flip: true}, {flip: true, zoom: 1.1}, {zoom: 0.9}, {zoom: 1.1}]
      jitter: 5
      shift_jitter: 1.5
      fill: reflection
    features: {class_path: pixward.detection.RankedLogProbabilities, ranks: 2}
    hidden: []
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.03, weight_decay: 0.05}
data:
  class_path: datamodules.Adversarial
  base: {class_path: datamodules.CIFAR10, val_fraction: 0.06} # the split of robust/cifar10
  examples:
    - {class_path: pixward_lab.runs.examples, run: robust/cifar10, name: oblivious}
  batch_size: 256
trainer.max_epochs: 10

test:
  data: {examples: [], base.test_limit: 1000}
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      name: oblivious
      attack: {class_path: attacks.PGD, epsilon: 8/255}

predict:
  data: {examples: [], base: {predict_limit: 2000, eval_batch_size: 1000}}
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      name: informed
      attack: {class_path: attacks.Informed, epsilon: 8/255, steps: 15, full_suite: false}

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
          attack: {class_path: attacks.Informed, epsilon: 8/255, steps: 1, full_suite: false}

description: The paper's detector DA on MNIST, an MLP over the logits of 45 jittered views

model:
  class_path: lightning_modules.DetectorModule
  network:
    class_path: pixward.detection.ViewDetector
    classifier: {class_path: pixward_lab.runs.network, run: classifier/mnist}
    image_shape: [1, 28, 28]
    views: {class_path: pixward.detection.ShiftsAndRotations, angles: [-30, -15, 0, 15, 30], jitter: 5}
    hidden: [128]
  optimizer:
    class_path: torch.optim.AdamW
    init_args: {lr: 0.005, weight_decay: 0.05}
data:
  class_path: datamodules.Adversarial
  base: {class_path: datamodules.MNIST}
  examples:
    - {class_path: pixward_lab.runs.examples, run: classifier/mnist, name: kappa_0}
    - {class_path: pixward_lab.runs.examples, run: classifier/mnist, name: kappa_20}
    - {class_path: pixward_lab.runs.examples, run: classifier/mnist, name: kappa_40}
  batch_size: 256
  max_held_out_count: 2000
trainer:
  max_epochs: 20

test:
  data: {examples: [], base.test_limit: 1024}
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: oblivious
      attack: {class_path: attacks.FastL2}
      limit: 512
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      name: white_box
      attack: {class_path: attacks.WhiteBox, attack.class_path: attacks.FastL2}
      limit: 16

budgets:
  quick:
    data: {max_held_out_count: 128, batch_size: 32}
    trainer.max_epochs: 2
    test:
      data.base.test_limit: 24
      trainer.callbacks:
        - class_path: attacks.callbacks.EvaluateAttack
          targeted: true
          name: oblivious
          attack: {class_path: attacks.FastL2, steps: 8, retries: 0}
        - class_path: attacks.callbacks.EvaluateAttack
          targeted: true
          name: white_box
          attack: {class_path: attacks.WhiteBox, attack: {class_path: attacks.FastL2, steps: 8, retries: 0}}
          limit: 4
  paper:
    data: {max_held_out_count: null, batch_size: 128}
    trainer.max_epochs: 50
    test:
      data.base.test_limit: null
      trainer.callbacks:
        - class_path: attacks.callbacks.EvaluateAttack
          targeted: true
          name: oblivious
          attack: {class_path: attacks.CarliniWagner}
        - class_path: attacks.callbacks.EvaluateAttack
          targeted: true
          name: white_box
          attack: {class_path: attacks.WhiteBox, attack.class_path: attacks.CarliniWagner}
          limit: 400

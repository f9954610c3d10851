description: Carlini's CNN on MNIST; predict writes the example sets for detector/mnist

model:
  class_path: lightning_modules.ClassifierModule
  network:
    class_path: pixward.networks.CNN
  optimizer:
    class_path: torch.optim.Adam
    init_args: {lr: 0.002}
data:
  class_path: datamodules.MNIST
  batch_size: 64
trainer:
  max_epochs: 7
  gradient_clip_val: 2

test:
  trainer.callbacks:
    - class_path: attacks.callbacks.EvaluateAttack
      targeted: true
      attack: {class_path: attacks.FastL2}
      limit: 256

predict:
  data.predict_limit: 5120
  trainer.callbacks:
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_0
      attack: {class_path: attacks.FastL2, confidence: 0}
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_20
      attack: {class_path: attacks.FastL2, confidence: 20}
      limit: 2560
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_40
      attack: {class_path: attacks.FastL2, confidence: 40, retries: 0}
      limit: 2560
    # For the guards. At these confidences, between the paper's, the margins resemble a benign image's.
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_3
      attack: {class_path: attacks.FastL2, confidence: 3}
      limit: 1280
    - class_path: attacks.callbacks.WriteExamples
      targeted: true
      name: kappa_10
      attack: {class_path: attacks.FastL2, confidence: 10}
      limit: 1280

budgets:
  quick:
    data: {train_limit: 1024, val_limit: 128, test_limit: 32, batch_size: 16}
    model.network.widths: [16, 16, 32, 32, 64, 64]
    trainer.max_epochs: 1
    predict:
      data.predict_limit: 128
      trainer.callbacks:
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_0
          attack: {class_path: attacks.FastL2, confidence: 0, steps: 8, retries: 0}
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_20
          attack: {class_path: attacks.FastL2, confidence: 20, steps: 8, retries: 0}
          limit: 8
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_40
          attack: {class_path: attacks.FastL2, confidence: 40, steps: 8, retries: 0}
          limit: 8
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_3
          attack: {class_path: attacks.FastL2, confidence: 3, steps: 8, retries: 0}
          limit: 8
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_10
          attack: {class_path: attacks.FastL2, confidence: 10, steps: 8, retries: 0}
          limit: 8
  paper:
    model:
      optimizer:
        class_path: torch.optim.SGD
        init_args: {lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 0}
      one_cycle: false
    data: {batch_size: 128, flip: false}
    trainer: {max_epochs: 50, gradient_clip_val: null}
    test:
      trainer.callbacks:
        - class_path: attacks.callbacks.EvaluateAttack
          targeted: true
          attack: {class_path: attacks.CarliniWagner}
    predict:
      data: {predict_limit: null, eval_batch_size: 1024}
      trainer.callbacks:
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_0
          attack: {class_path: attacks.CarliniWagner, confidence: 0}
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_20
          attack: {class_path: attacks.CarliniWagner, confidence: 20}
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_40
          attack: {class_path: attacks.CarliniWagner, confidence: 40}
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_3
          attack: {class_path: attacks.CarliniWagner, confidence: 3}
        - class_path: attacks.callbacks.WriteExamples
          targeted: true
          name: kappa_10
          attack: {class_path: attacks.CarliniWagner, confidence: 10}

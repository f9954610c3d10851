description: classifier/directory, adversarially trained for L∞ 8/255; needs --data.root DIR
extends: classifier/directory

fit:
  data.val_limit: 500
  trainer.callbacks:
    - class_path: attacks.callbacks.AdversarialTraining
      attack: {class_path: attacks.PGD, epsilon: 8/255, steps: 3}

description: Dependent deep hiding on the embedded digits
extends: ddh/mnist

data: {class_path: datamodules.Digits, size: 32, batch_size: 16}
trainer.max_epochs: 3

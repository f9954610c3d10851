description: The test stage of `pixward evaluate`

model: {class_path: lightning_modules.ClassifierModule}
data: {class_path: datamodules.StoredImages, is_test_set: true, eval_batch_size: 32}

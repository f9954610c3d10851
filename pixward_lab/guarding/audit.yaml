description: The test stage of `pixward audit`

model: {class_path: lightning_modules.DetectorModule}
data: {class_path: datamodules.StoredImages, is_test_set: true, eval_batch_size: 8}

description: The predict stage of `pixward calibrate`, which supplies the attack callbacks

model: {class_path: lightning_modules.ClassifierModule}
data: {class_path: datamodules.StoredImages, is_test_set: true, predict_split: test, eval_batch_size: 32}

"""Class subdirectories of digit images, and the flags of a short fit on them."""

from pathlib import Path

from torchvision.transforms.v2.functional import to_pil_image

from datamodules.loaders import collect_dataset

CLASS_NAMES = ["zero", "one", "<b>two"]  # not in sorted order
SMALL_FIT = "--data.root digits --model.network.widths [8,16] --trainer.max_epochs 6 --data.batch_size 16"


def write_classes(root, loader):
    images, labels = collect_dataset(loader)
    for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        if label < len(CLASS_NAMES):
            (directory := Path(root, CLASS_NAMES[label])).mkdir(parents=True, exist_ok=True)
            to_pil_image(image).save(directory / f"{index}.{'png' if index % 2 else 'bmp'}")

from PIL import Image

from datamodules import Photos


def test_relative_folder_is_tried_from_the_working_directory_first(tmp_path, monkeypatch):
    for parent, name, level in [("data", "both", 10), ("data", "data_only", 20), ("working", "both", 30)]:
        (directory := tmp_path / parent / name).mkdir(parents=True)
        for index in range(2):
            Image.new("L", (8, 8), level).save(directory / f"{index}.png")
    monkeypatch.setenv("PIXWARD_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path / "working")
    for name, level in [("both", 30), ("data_only", 20)]:
        crops, _ = Photos(name, crop_size=8, crops_per_photo=1).read(train=True)
        assert (crops == level).all()

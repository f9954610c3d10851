import functools
import hashlib
import http.server
import tarfile
import threading

import pytest
from torchvision import datasets

from datamodules import CIFAR10


@pytest.fixture
def data_root(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXWARD_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def served_archive(tmp_path, tiny_data_root, monkeypatch):
    """Replaces the download servers by one on loopback, which has a tiny CIFAR-10 and no MNIST."""
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(tiny_data_root / "cifar-10-batches-bin", "cifar-10-batches-bin")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(CIFAR10, "url", f"http://127.0.0.1:{server.server_port}/cifar.tar.gz")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        yield tmp_path / "cifar.tar.gz"
        server.shutdown()


def test_download_is_verified_and_extracted(data_root, served_archive, monkeypatch):
    monkeypatch.setattr(CIFAR10, "md5", hashlib.md5(served_archive.read_bytes()).hexdigest())
    CIFAR10().prepare_data()
    assert CIFAR10().read(train=False)[0].shape == (120, 3, 32, 32)


@pytest.mark.parametrize("name", ["mnist", "cifar10"], ids=["not found", "checksum mismatch"])
def test_failed_download_names_remedy(name, data_root, served_archive, run_cli):
    run_cli(f"fit --config classifier/{name}").assert_error("Could not download", str(data_root))


@pytest.mark.parametrize("length", [0, 3, 3073, -1])
@pytest.mark.parametrize(
    ("name", "file"),
    [("mnist", "MNIST/raw/train-images-idx3-ubyte"), ("cifar10", "cifar-10-batches-bin/data_batch_2.bin")],
)
def test_truncated_file_is_named(name, file, length, data_root, tiny_data_root, run_cli):
    path = tiny_data_root.copy(data_root) / file
    path.write_bytes(path.read_bytes()[:length])
    run_cli(f"fit --config classifier/{name}").assert_error(f"{file} is corrupt", "Delete it")


def test_file_of_official_size_must_have_official_checksum(data_root, tiny_data_root, run_cli):
    path = tiny_data_root.copy(data_root) / "MNIST/raw/train-labels-idx1-ubyte"
    path.write_bytes(b"\0\0\x08\x01\0\0\xea\x60" + bytes(60_000))
    run_cli("fit --config classifier/mnist").assert_error("train-labels-idx1-ubyte is corrupt")

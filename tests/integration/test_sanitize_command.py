import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import require_resource
from support.commands import CommandResult, start_process
from support.images import PHOTO, compute_mean_error, encode_image, open_image

import cli
from pixward.files.decode import open_source

PNG = encode_image(PHOTO.resize((40, 30)), "PNG")
pytestmark = pytest.mark.filterwarnings(
    "ignore:This process .* is multi-threaded"
)  # pytest's, not the command's


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_sanitize(capsys):
    """Writes `files`, runs the command, and returns its exit status and its JSON lines by input."""

    def run_command(arguments, files=None):
        write_files(files or {})
        status = cli.main(["sanitize", "--json", *arguments.split()])
        result = CommandResult(status, *capsys.readouterr())
        return status, {line["input"]: line for line in map(json.loads, result.stdout.splitlines())}

    return run_command


def write_files(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def list_files(directory="out"):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("jobs", [1, 3])
def test_paths_are_kept_and_refusals_do_not_stop_the_batch(run_sanitize, jobs):
    files = {
        "in/a.txt": b"text",
        "in/b.png": PNG[:99],
        "in/empty": b"",
        f"in/{'n' * 250}": PNG,
        "in/é f/c.JPG": PNG,
    }
    status, lines = run_sanitize(f"in absent.png --out out --jobs {jobs}", files)
    assert status == 2
    assert list_files() == ["n" * 250, "é f/c.JPG"]
    assert open_image(Path("out/é f/c.JPG").read_bytes()).format == "PNG"
    assert list(lines) == [*files, "absent.png"]
    assert [line["status"] for line in lines.values()] == ["refused"] * 3 + ["ok"] * 2 + ["refused"]
    assert list(lines["in/a.txt"]) == ["input", "output", "status", "reason", "psnr", "removed"]


def test_files_sent_in_chunks_keep_their_order_and_content(run_sanitize):
    files = {f"in/{width}.png": encode_image(PHOTO.resize((width, 9)), "PNG") for width in range(10, 60)}
    status, lines = run_sanitize("in --out out --jobs 2", files)
    assert (status, list(lines)) == (0, list(files))
    assert [open_image(Path(line["output"]).read_bytes()).width for line in lines.values()] == [
        *range(10, 60)
    ]


def test_system_files_are_skipped(run_sanitize):
    names = [".DS_Store", "._a.png", "Thumbs.db", "sub/Desktop.ini"]
    status, lines = run_sanitize("in --out out", {f"in/{name}": b"\0" for name in names} | {"in/a.png": PNG})
    assert (status, list(lines)) == (0, ["in/a.png"])


def test_names_that_differ_in_case_coexist(run_sanitize):
    status, _ = run_sanitize("in --out out", {"in/Photo.png": PNG, "in/photo.png": PNG})
    assert (status, list_files()) == (0, list_files("in"))


def test_overwriting_needs_the_flag_and_never_hits_an_input(run_sanitize):
    assert run_sanitize("in --out out", {"in/a.png": PNG, "out/a.png": b"existing"})[0] == 2
    assert Path("out/a.png").read_bytes() == b"existing"
    assert run_sanitize("in --out out --overwrite")[0] == 0
    assert "overwrite an input" in run_sanitize("in --out in --overwrite")[1]["in/a.png"]["reason"]
    assert Path("in/a.png").read_bytes() == PNG


@pytest.mark.parametrize(
    ("arguments", "second"), [("x y x/a.png", "y/a.png"), ("x --format webp", "x/a.tif")]
)
def test_two_inputs_never_share_an_output(run_sanitize, arguments, second):
    _, lines = run_sanitize(f"{arguments} --out out --overwrite", {"x/a.png": PNG, second: PNG})
    assert lines["x/a.png"]["status"] == "ok"
    assert "already the output of x/a.png" in lines[second]["reason"]


def test_output_directory_inside_the_input_is_not_read(run_sanitize):
    for _ in range(2):
        assert run_sanitize("in --out in/out --overwrite", {"in/a.png": PNG})[0] == 0
    assert list_files("in") == ["a.png", "out/a.png"]


def test_symbolic_links_to_other_directories_are_refused(run_sanitize, tmp_path):
    write_files({"private/p.png": PNG, "in/sub/a.png": PNG, "out/other": b""})
    links = {"in/file": "private/p.png", "in/directory": "private", "in/loop": "in", "out/sub": "private"}
    for link, target in links.items():
        Path(link).symlink_to(tmp_path / target)
    status, lines = run_sanitize("in --out out")
    assert status == 2
    assert [name for name, line in lines.items() if "link" in line["reason"]] == [
        "in/directory",
        "in/file",
        "in/sub/a.png",
    ]
    assert list_files("private") == ["p.png"]


def test_control_characters_in_file_names_are_escaped(capsys):
    write_files({"in/a\x1b[2J\n.png": PNG})
    assert cli.main(["sanitize", "in", "--out", "out"]) == 0
    [line] = capsys.readouterr().out.splitlines()
    assert line.isprintable()


def test_format_quality_and_max_size(run_sanitize):
    files = {"in/a.png": PNG, "in/b.JPEG": PNG, "in/v1.2": PNG}
    assert run_sanitize("in --out out --format jpg --quality 50 --max-size 20 --keep-geometry", files)[0] == 0
    assert list_files() == ["a.jpg", "b.JPEG", "v1.2.jpg"]
    output = open_image(Path("out/a.jpg").read_bytes())
    assert (output.size, output.quantization) == (
        (20, 15),
        open_image(encode_image(PHOTO, "JPEG", quality=50)).quantization,
    )


@pytest.mark.parametrize("name", ["file_bytes", "pixels", "total_pixels", "frames"])
def test_limits_are_options(run_sanitize, name):
    files = {"a.gif": encode_image(PHOTO, "GIF", append_images=[PHOTO.rotate(90)])}
    _, lines = run_sanitize(f"a.gif --out out --max-{name.replace('_', '-')} 1", files)
    assert f"Limits.{name}=1." in lines["a.gif"]["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --out -", "single input file"),
        ("in --out in/a.png", "is a file"),
        ("in --out out --format svg", "format must be one of"),
        ("in --out out --quality 101", "[1, 100], got 101"),
        ("in --out out --jobs 0", "--jobs must be at least 1"),
    ],
)
def test_invalid_options(arguments, message, capsys):
    write_files({"in/a.png": PNG})
    CommandResult(cli.main(["sanitize", *arguments.split()]), *capsys.readouterr()).assert_error(message)


def run_with_input(arguments, data):
    command = [sys.executable, "-m", "cli", "sanitize", *arguments.split()]
    return subprocess.run(command, input=data, capture_output=True)


def test_standard_input_to_standard_output():
    process = run_with_input("- --out - --format webp --json", PNG)
    assert (process.returncode, open_image(process.stdout).format) == (0, "WEBP")
    assert json.loads(process.stderr)["output"] == "-"
    refused = run_with_input("- --out - --max-file-bytes 99", PNG)
    assert (refused.returncode, refused.stdout) == (2, b"")
    assert b"Limits.file_bytes=99" in refused.stderr


def test_standard_input_to_a_directory_without_a_progress_bar():
    write_files({"a.png": PNG})
    process = run_with_input("- a.png --out out", PNG)
    assert (process.returncode, process.stderr, list_files()) == (0, b"", ["a.png", "stdin.png"])


@pytest.mark.skipif(sys.platform == "win32", reason="This system has no pseudo-terminals.")
def test_progress_bar_on_a_terminal():
    import termios

    write_files({"in/a.png": PNG, "in/b.png": PNG})
    controller, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    stdout, _ = start_process("sanitize in --out out", stderr=terminal).communicate()
    assert b"0/2" in os.read(controller, 4096)
    assert len(stdout.splitlines()) == 2
    os.close(controller)
    os.close(terminal)


def start_with_stalled_codec(signal_name=None):
    """The second file blocks its worker in C code that ignores signals, or kills it."""
    action = f"os.kill(os.getpid(), signal.{signal_name})" if signal_name else "sum(range(10**12))"
    program = f"""
import os, signal, sys, time, cli, pixward.files.sanitize as module
open_source = module.open_source
module.open_source = lambda data, limits: open_source(data, limits) if data else [time.sleep(0.3), {action}]
sys.exit(cli.main())
"""
    write_files({"in/a.png": PNG, "in/b.png": b""})
    return start_process("sanitize in --out out --jobs 1", program=("-c", program))


@pytest.mark.skipif(sys.platform != "linux", reason="The stalled codec reaches the workers through fork.")
def test_sigterm_stops_the_command_during_a_long_call():
    process = start_with_stalled_codec()
    assert "a.png ->" in process.stdout.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGTERM)
    outputs = process.communicate(timeout=30)  # returns only when the worker has closed the pipes too
    CommandResult(process.returncode, *outputs).assert_error("interrupted")
    assert list_files() == ["a.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="The stalled codec reaches the workers through fork.")
def test_killed_worker_is_reported():
    process = start_with_stalled_codec("SIGKILL")
    outputs = process.communicate(timeout=30)
    CommandResult(process.returncode, *outputs).assert_error("worker process was killed")


def test_sample_files_lose_their_metadata(run_sanitize):
    root = require_resource(
        os.environ.get("PIXWARD_TEST_DATA"), "Set PIXWARD_TEST_DATA to the sample files to run this."
    )
    require_resource(shutil.which("exiftool"), "Install exiftool to run this.")
    shutil.copytree(Path(root, "formats"), "in")
    _, lines = run_sanitize("in --out out --max-size 1000 --keep-geometry")
    for name, line in lines.items():
        is_valid = not (Path(name).name.startswith("x") or "LICENSE" in name or "README" in name)
        assert (line["status"] == "ok") == is_valid, line
        if is_valid:
            original, output = (open_source(Path(path).read_bytes()) for path in (name, line["output"]))
            assert original.frame_count == output.frame_count, name
    files = json.loads(subprocess.check_output(["exiftool", "-json", "-G", "-r", "-ext", "*", "out"]))
    assert not {
        tag
        for file in files
        for tag in file
        if tag.startswith(("XMP", "IPTC", "ICC", "Photoshop", "MakerNotes"))
        or tag.endswith(("Make", "Model", "Comment", "Software", "ThumbnailImage"))
        or "GPS" in tag
    }
    upright = [open_image(path.read_bytes()) for path in sorted(Path("out/orientation").glob("*.jpg"))]
    assert [compute_mean_error(image, upright[0]) < 5 for image in upright] == [True] * 8

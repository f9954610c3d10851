"""Run the command line in other processes, and inject faults into them."""

import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cli
lazy from pixward_lab.tracking.logger import get_result_metrics
lazy from pixward_lab.tracking.store import RunStore

# Commands are forked from one process that has already done the slow imports.
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["pixward_lab.studies", "pixward_lab.guarding.calibration"])


@dataclass
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str

    def __post_init__(self):
        assert "Traceback" not in self.stderr, self.stderr  # a crash exits with 2, like a reported error

    @property
    def run(self):
        """The last run that the command opened, read back from MLflow."""
        assert self.exit_status == 0, self.stderr
        return RunStore.from_environment().client.get_run(self.stderr.rpartition(": run ")[2][:32])

    @property
    def metrics(self):
        return get_result_metrics(self.run)

    def assert_error(self, *phrases):
        _, prefix, message = self.stderr.rpartition("pixward: ")
        assert (self.exit_status, prefix) == (2, "pixward: "), self.stderr
        assert len(message.splitlines()) <= 2, message
        for phrase in phrases:
            assert phrase in message, message


class ForkedCommand:
    """A running command. `inject_fault` is called in its process first."""

    def __init__(self, command, inject_fault=None):
        self.log_file = Path(tempfile.mkdtemp(), "stderr")
        arguments = command.split(), inject_fault, Path.cwd(), dict(os.environ), self.log_file
        self.process = _FORK_SERVER.Process(target=_run_command, args=arguments)
        self.process.start()

    def wait(self):
        self.process.join(300)
        self.process.kill()
        return CommandResult(self.process.exitcode, "", self.log_file.read_text())


def _run_command(arguments, inject_fault, directory, environment, log_file):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.stderr = log_file.open("w", buffering=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with SIGINT ignored
    if inject_fault:
        inject_fault()
    sys.exit(cli.main(arguments))


def raise_signal_on_write(signal_number, pattern, occurrence):
    """Raise the signal just before the `occurrence`-th atomic write of a matching path is committed."""
    replace, destinations = os.replace, []

    def raise_signal_and_replace(source, destination):
        if Path(destination).match(pattern):
            destinations.append(destination)
            if len(destinations) == occurrence:
                signal.raise_signal(signal_number)
        replace(source, destination)

    os.replace = raise_signal_and_replace


def limit_file_size(byte_count):
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


def drop_root_privileges():
    if os.geteuid() == 0:
        os.seteuid(65534)


def start_process(command, *extra_arguments, program=("-m", "cli"), environment=None, **options):
    arguments = [sys.executable, *program, *command.split(), *map(str, extra_arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(arguments, env=os.environ | (environment or {}), **pipes | options)


def wait_for_success(process):
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr[-3000:]
    return stdout, stderr


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]

"""Starts a real Triton and a real Redis on loopback.

NVIDIA's wheel `nvidia-pytriton` holds the server with its Python backend alone. So
`triton_backend.py` stands in for its ONNX backend, and hands each request to ONNX Runtime. The
repository, its configs, both front ends and the swapping of versions are Triton's own.
"""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from ruamel.yaml import YAML

# A virtual environment with nvidia-pytriton, onnxruntime, and NumPy 1, which that wheel needs.
TRITON = os.environ.get("KERAS_INTEREST_TRITON")
needs_triton = pytest.mark.skipif(not TRITON, reason="needs KERAS_INTEREST_TRITON")
needs_redis = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "This didn't happen in time."
        time.sleep(0.1)


@contextmanager
def _running(command, port, folder, environment=None):
    log = folder / f"{port}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, cwd=folder)

    def listens():
        assert process.poll() is None, log.read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listens)
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def redis_server(folder):
    """Yield the address of a new, empty Redis, and its process."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with _running(command, port, folder) as process:
        yield f"redis://127.0.0.1:{port}", process


@contextmanager
def triton_server(root, folder):
    """Serve a repository under the flags of its Compose file. Yield the HTTP and gRPC addresses."""
    (home,) = Path(TRITON).glob("lib/*/site-packages/pytriton/tritonserver")
    http, grpc = free_port(), free_port()
    stub = home / "python_backend_stubs" / f"3.{sys.version_info.minor}"
    if not (home / "backends/python/triton_python_backend_stub").exists():
        shutil.copy(stub / "triton_python_backend_stub", home / "backends/python")
    (home / "backends/onnxruntime").mkdir(exist_ok=True)
    ours = Path(__file__).with_name("triton_backend.py")
    shutil.copy(ours, home / "backends/onnxruntime/model.py")
    _, *given = YAML(typ="safe").load(root / "compose.yaml")["services"]["cpu"]["command"]
    flags = [flag.replace("=/models", f"={root}").replace("secs=5", "secs=1") for flag in given]
    flags += ["--http-address=127.0.0.1", f"--http-port={http}", "--grpc-address=127.0.0.1"]
    flags += [f"--grpc-port={grpc}", f"--backend-directory={home / 'backends'}"]
    flags += ["--backend-config=python,shm-default-byte-size=1048576", "--exit-timeout-secs=5"]
    environment = os.environ | {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": os.pathsep.join([f"{TRITON}/bin", os.environ["PATH"]]),
    }
    with _running([home / "bin" / "tritonserver", *flags], http, folder, environment):
        wait_until(lambda: requests.get(f"http://127.0.0.1:{http}/v2/health/ready", timeout=5).ok)
        yield f"http://127.0.0.1:{http}", f"grpc://127.0.0.1:{grpc}"

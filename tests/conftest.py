import gc
import importlib.metadata
import importlib.util
import os
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

import matplotlib
import pytest
from published import Server

matplotlib.use("Agg")
if importlib.util.find_spec("hypothesis"):  # The tests of `make gpu-check` need only pytest.
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

# The workers share one GPU, and a test may use JAX before it imports the package.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Most of the tests' time is JAX compiling, so workers and subprocesses share what they compile.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _COMPILED = tempfile.TemporaryDirectory(prefix="compiled-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _COMPILED.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# And they optimise little. The book's build and the benchmarks run the code as users do.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# The pinned JAX has an older code generator too, which compiles a third sooner.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# Tracing makes millions of objects. By default, Python looks for garbage after every 700.
gc.set_threshold(50_000)

_DATA = os.environ.get("BAYES_CONFORMAL_DATA")


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """No test reaches beyond this machine, or writes in the user's data folder."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BAYES_CONFORMAL_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_code():
    """Linux gives a process 65,530 memory maps, and each function that JAX compiles takes some."""
    yield
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture(params=["cpu", "accelerator"])
def path(request, monkeypatch):
    """Run a test once on each path."""
    monkeypatch.setenv("BAYES_CONFORMAL_PATH", request.param)
    return request.param


@pytest.fixture
def at_chance(monkeypatch):
    """Let a run go on with models that have learnt nothing, as they must on images of noise."""
    monkeypatch.setattr("helpers.experiments.trainer.is_at_chance", lambda skill, n: False)


def _finder(folder, variable):
    def find(name):
        if folder and (Path(folder) / name).exists():
            return Path(folder) / name
        if os.environ.get("BAYES_CONFORMAL_REQUIRE_DATA"):
            pytest.fail(f"{name} is not in the folder that {variable} names")
        pytest.skip(f"{name} is not in the folder that {variable} names")

    return find


@pytest.fixture(scope="session")
def reference_file():
    """Find a file of other people's results, or skip the test."""
    return _finder(os.environ.get("BAYES_CONFORMAL_REFERENCE"), "BAYES_CONFORMAL_REFERENCE")


@pytest.fixture(scope="session")
def data_file():
    """Find an official data file, or skip the test."""
    return _finder(_DATA, "BAYES_CONFORMAL_DATA")


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A tiny run, which tests must not change."""
    import tiny  # here, so that tests of the NumPy half run without JAX

    return tiny.experiments.run(tiny.SETTINGS, tmp_path_factory.mktemp("run"), progress=False)


@pytest.fixture
def copied(finished, tmp_path):
    """The folder of a copy of that run."""
    return shutil.copytree(finished.folder, tmp_path / "run")

"""Provenance of measurements: the hardware, the package versions and the Git commit."""

import importlib.metadata
import platform
import re
import shutil
import subprocess
from pathlib import Path

import vcjax
from vcjax.data.loader import CPU_COUNT
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices

_ROOT = Path(__file__).parents[1]
# Flags in /proc/cpuinfo, starting with the widest instruction set.
_VECTOR_EXTENSIONS = {"avx512f": "AVX-512", "avx2": "AVX2"}


def describe_hardware() -> str:
    """Return the CPU model, its vector extension and its core count, followed by any accelerators."""
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    model_match = re.search(r"model name\s*: (.*)", cpu_info)
    cpu = model_match[1] if model_match else platform.machine()
    if extensions := [name for flag, name in _VECTOR_EXTENSIONS.items() if flag in cpu_info]:
        cpu += f" with {extensions[0]}"
    description = f"{cpu}, {CPU_COUNT} cores"
    return description if dispatch.targets_cpu() else f"{description}, {Devices()}"


def get_versions(*packages: str) -> dict[str, str]:
    """Return the versions of vcjax, Python, JAX and the installed `packages`, by name."""
    package_versions = {package: importlib.metadata.version(package) for package in ("jax", *packages)}
    return {"vcjax": vcjax.__version__, "python": platform.python_version(), **package_versions}


def get_git_commit() -> str | None:
    """Return the checkout's commit, with the suffix `-modified` if its code has changes, or None without Git."""
    commit = _run_git("rev-parse", "--short=12", "HEAD") if shutil.which("git") else ""
    if not commit:
        return None
    is_modified = _run_git("status", "--porcelain", "--", "vcjax", "experiments/*.py")
    return f"{commit}-modified" if is_modified else commit


def _run_git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=_ROOT, capture_output=True, text=True).stdout.strip()

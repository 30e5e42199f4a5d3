"""Process-wide performance settings: the memory allocator and the compilation cache."""

import ctypes
import functools
import platform
import shutil
import subprocess
from pathlib import Path

import jax

from vcjax.console import get_logger
from vcjax.files import get_cache_directory
from vcjax.ops import dispatch
from vcjax.ops.devices import Devices

logger = get_logger(__name__)

_COMPILE_CACHE_BYTES = 4 << 30
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # `mallopt` parameters, from glibc's malloc.h


@functools.cache
def keep_freed_memory() -> None:
    """Configure glibc's allocator to reuse freed pages instead of returning them to the operating system.

    By default, every CPU step maps and zeroes its temporary buffers again, which can be a gigabyte. Call this function
    before JAX initializes a device, for its full effect. The setting lasts until the process exits. With another C
    library, the function does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Only the main thread's arena can hold a block that large, so the main thread must run the step.
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def release_compiler_memory(event: str, duration_secs: float, **_: str | int) -> None:
        # The compiler frees about as much memory as a step needs, in other threads' arenas where no step can reuse it.
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 1:
            libc.malloc_trim(0)

    jax.monitoring.register_event_duration_secs_listener(release_compiler_memory)


def initialize_runtime() -> Devices:
    """Enable the persistent compilation cache, unless JAX already has one, and log the available devices.

    Returns:
        The devices of all processes.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory("xla")))
        jax.config.update("jax_compilation_cache_max_size", _COMPILE_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    devices = Devices()
    logger.info(f"Devices: {devices}")
    if dispatch.targets_cpu() and _has_nvidia_driver():
        if platform.system() == "Windows":
            hint = "JAX has no CUDA plugin for Windows. To use the GPU, install vcjax under WSL 2."
        else:
            hint = 'To use it, run this in the vcjax clone: pip install ".[cuda12]"'
        logger.warning(f"This machine has an NVIDIA driver that JAX is not using. {hint}")
    return devices


def _has_nvidia_driver() -> bool:
    if Path("/proc/driver/nvidia/version").exists():
        return True
    executable = shutil.which("nvidia-smi")  # WSL has no /proc/driver/nvidia
    if executable is None:
        return False
    return subprocess.run([executable, "-L"], capture_output=True, check=False).returncode == 0

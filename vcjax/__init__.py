"""Vehicle vision in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from vcjax.errors import VcjaxError

if TYPE_CHECKING:
    from vcjax.api.check import check
    from vcjax.api.fit import fit
    from vcjax.api.run import load_run
    from vcjax.models.registry import create_model, list_models
    from vcjax.recipes import recipe
    from vcjax.weights.pretrained import load_pretrained

__version__ = "0.10.0"
__all__ = ["VcjaxError", "check", "create_model", "fit", "list_models", "load_pretrained", "load_run", "recipe"]

# The module of each public function. It is imported on first use, so that `vcjax --help` imports no JAX and importing
# a layer does not import the training stack.
_LAZY_IMPORTS = {
    "check": "vcjax.api.check",
    "create_model": "vcjax.models.registry",
    "fit": "vcjax.api.fit",
    "list_models": "vcjax.models.registry",
    "load_pretrained": "vcjax.weights.pretrained",
    "load_run": "vcjax.api.run",
    "recipe": "vcjax.recipes",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'vcjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_IMPORTS[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_IMPORTS})

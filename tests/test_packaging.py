"""Tests for the package metadata in `pyproject.toml`."""

import tomllib

from packaging.requirements import Requirement

from tests.helpers import ROOT


def test_extras_jax_requirements_have_no_version_bounds():
    # pip would downgrade JAX for an extra with a bound, and keep the CUDA plugin of the newer version.
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    requirements = [Requirement(specifier) for specifiers in extras.values() for specifier in specifiers]
    actual = {str(requirement) for requirement in requirements if requirement.name in ("jax", "jaxlib")}
    assert actual == {"jax[cuda12]", "jax[cuda13]"}

"""Performance hints that models use. They change the compiled program and never its results."""

import jax

from vcjax.ops import dispatch


def prevent_fusion(x: jax.Array) -> jax.Array:
    """Return `x` unchanged, and keep XLA from fusing its producer with its consumers.

    Args:
        x: Any array. The barrier also applies to its gradient.

    Returns:
        An array equal to `x`.
    """
    return jax.lax.optimization_barrier(x)


def can_skip_unused_tokens() -> bool:
    """Return whether a transformer block may compute only the tokens that later layers read.

    The reference implementation computes all tokens, so that its cost matches the published architecture.
    """
    return not dispatch.reference_ops_enabled()

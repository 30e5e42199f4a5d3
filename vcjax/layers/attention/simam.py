"""SimAM, a parameter-free attention module (Yang et al., 2021)."""

import flax.linen as nn
import jax

from vcjax.layers.attention.gating import SPATIAL_AXES, apply_gate, compute_sample_variance, upcast_feature_map


class SimAM(nn.Module):
    """Parameter-free attention that weights each value by its deviation from its channel's mean (Eqs. 5 and 6).

    Attributes:
        regulariser: The SimAM paper's lambda, which is added to the variance. Must be positive.
    """

    regulariser: float = 7e-4

    def __call__(self, x: jax.Array, *, train: bool = False) -> jax.Array:
        if not self.regulariser > 0:
            raise ValueError(f"SimAM's lambda must be above 0; got regulariser={self.regulariser}.")
        upcast_x = upcast_feature_map(x)
        centered = upcast_x - upcast_x.mean(SPATIAL_AXES, keepdims=True)
        inverse_energy = centered**2 * (0.25 / (compute_sample_variance(centered) + self.regulariser)) + 0.5
        return apply_gate(x, inverse_energy)

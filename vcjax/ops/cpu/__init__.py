"""CPU implementations of ops, selected by `vcjax.ops.dispatch`."""

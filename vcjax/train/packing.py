"""Packing of a training state's small arrays into a few flat buffers.

On a GPU, the optimizer launches a kernel for each parameter, and the host passes each array on every dispatch. Both
costs are per array, and most of a model's arrays are small. Every update is elementwise or a global norm, so it gives
the same result on a buffer as on the arrays in it. Checkpoints always contain the unpacked state.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey

Tree = TypeVar("Tree")

_MAX_ARRAY_SIZE = 1 << 18  # for a larger array, the kernel's run time exceeds its launch overhead
_MAX_BUFFER_SIZE = 1 << 20
_MAX_BUFFER_ARRAYS = 64  # XLA fuses at most 96 operands and results into a kernel
_ALIGNMENT = 128  # in elements: XLA's 256-byte alignment in bfloat16
_PACKED_COLLECTIONS = ("params", "batch_stats")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackedArray:
    """A pytree node that replaces an array whose values are stored in a flat buffer.

    A buffer is stored at the path of its first array, so an optimizer's path-based masks and partitions still apply.

    Attributes:
        buffer: The flat buffer in the first node with this `buffer_name`, and None in the others.
        buffer_name: The path of the buffer's first array, joined with slashes.
        shape: The shape of the replaced array.
    """

    buffer: Any
    buffer_name: str = dataclasses.field(metadata={"static": True})
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})


def pack_state(state: Any, get_parameter_group: Callable[[tuple[str, ...]], Hashable]) -> Any:
    """Pack the parameters, batch statistics and optimizer moments of a `TrainState`.

    Args:
        state: A `TrainState` of host arrays or tracers.
        get_parameter_group: Maps a parameter's path to a key. Only parameters with equal keys are packed together.

    Returns:
        `state` with `PackedArray` nodes for its small arrays and its spatial convolution kernels.
    """
    open_buffers: dict[Hashable, tuple[str, int, int]] = {}  # name, element count and array count, by group

    def assign_buffer(path: tuple[Any, ...], array: Any) -> Any:
        prefix, collection, names = _split_path(path)
        if not names or collection not in _PACKED_COLLECTIONS:
            return array
        array_name = "/".join((collection, *names))
        if array.size > _MAX_ARRAY_SIZE:
            # A large kernel gets a buffer to itself, only to change its layout.
            return PackedArray(array, array_name, array.shape) if _is_spatial_kernel(array.shape) else array

        parameter_group = get_parameter_group(names) if collection == "params" else None
        # Vectors get separate buffers, because XLA fuses a slice into its consumers only if the buffer is small.
        group = prefix, collection, parameter_group, array.dtype, array.ndim > 1
        buffer_name, buffer_size, array_count = open_buffers.get(group, (array_name, 0, 0))
        if array_count == _MAX_BUFFER_ARRAYS or buffer_size + array.size > _MAX_BUFFER_SIZE:
            buffer_name, buffer_size, array_count = array_name, 0, 0
        open_buffers[group] = buffer_name, buffer_size + array.size, array_count + 1
        return PackedArray(None if array_count else array, buffer_name, array.shape)

    return pack_like(jax.tree.map_with_path(assign_buffer, state), state)


def pack_like(template: Tree, tree: Tree) -> Tree:
    """Pack a pytree into the same buffers as another.

    Args:
        template: A pytree whose `PackedArray` nodes define the buffers. It may have none.
        tree: An unpacked pytree with the structure and shapes of the unpacked `template`.

    Returns:
        The values of `tree` in the structure of `template`.
    """
    nodes, structure = jax.tree.flatten(template, is_leaf=_is_packed)
    arrays = jax.tree.leaves(tree)
    for indices in _group_by_buffer(nodes):
        concatenate: Any = jnp.concatenate if isinstance(arrays[indices[0]], jax.core.Tracer) else np.concatenate
        buffer = concatenate([_flatten_array(_to_numpy_unless_traced(arrays[index])) for index in indices])
        for index in indices:
            arrays[index] = dataclasses.replace(nodes[index], buffer=buffer if index == min(indices) else None)
    return jax.tree.unflatten(structure, arrays)


def unpack_arrays(tree: Tree) -> Tree:
    """Invert `pack_state`.

    Args:
        tree: A state or one of its fields, with host arrays or tracers.

    Returns:
        `tree` with an array for each `PackedArray`. A pytree without such nodes is unchanged.
    """
    nodes, structure = jax.tree.flatten(tree, is_leaf=_is_packed)
    for indices in _group_by_buffer(nodes):
        buffer = _to_numpy_unless_traced(nodes[min(indices)].buffer)
        shapes = [nodes[index].shape for index in indices]
        end_offsets = list(itertools.accumulate(map(math.prod, shapes)))
        split: Any = jnp.split if isinstance(buffer, jax.core.Tracer) else np.split
        for index, values, shape in zip(indices, split(buffer, end_offsets[:-1]), shapes, strict=True):
            nodes[index] = _unflatten_array(values, shape)
    return jax.tree.unflatten(structure, nodes)


def _split_path(path: tuple[Any, ...]) -> tuple[tuple[Any, ...], str, tuple[str, ...]]:
    """Split a path in a `TrainState` into the prefix of its innermost dict tree, the collection and the module keys."""
    dict_keys = list(itertools.takewhile(lambda key: isinstance(key, DictKey), reversed(path)))[::-1]
    prefix, names = path[: len(path) - len(dict_keys)], tuple(key.key for key in dict_keys)
    if path[0].name == "optimizer" or not names:  # an optimizer moment has the structure of the parameters
        return prefix, "params", names
    return prefix, names[0], names[1:]


def _is_packed(node: Any) -> bool:
    return isinstance(node, PackedArray)


def _to_numpy_unless_traced(array: Any) -> Any:
    """Convert a concrete array to NumPy, because eager JAX operations compile a kernel for each shape."""
    return array if isinstance(array, jax.core.Tracer) else np.asarray(array)


def _is_spatial_kernel(shape: tuple[int, ...]) -> bool:
    """Return whether an HWIO kernel is stored in cuDNN's OHWI layout. cuBLAS takes 1x1 kernels unchanged."""
    return len(shape) == 4 and shape[:2] != (1, 1)


def _flatten_array(array: Any) -> Any:
    return (array.transpose(3, 0, 1, 2) if _is_spatial_kernel(array.shape) else array).ravel()


def _unflatten_array(values: Any, shape: tuple[int, ...]) -> Any:
    if _is_spatial_kernel(shape):
        return values.reshape(shape[3], *shape[:3]).transpose(1, 2, 3, 0)
    return values.reshape(shape)


def _group_by_buffer(nodes: list[Any]) -> list[list[int]]:
    """Return the node indices of each buffer's arrays, in their order in the buffer.

    Since JAX 0.11, XLA passes a slice to cuBLAS without a copy if its size is aligned, and does not check its offset.
    cuBLAS rejects a misaligned operand. Sorting by decreasing alignment makes each offset as aligned as its size.
    """
    groups: list[list[int]] = []
    # Names are not unique: each optimizer moment repeats the buffer names of the parameters.
    latest_groups: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        if _is_packed(node):
            if node.buffer is not None:
                groups.append([])
                latest_groups[node.buffer_name] = groups[-1]
            latest_groups[node.buffer_name].append(index)
    return [sorted(group, key=lambda index: -math.gcd(math.prod(nodes[index].shape), _ALIGNMENT)) for group in groups]

"""Calls Python from compiled code, for all the lanes of a batch at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

from rbjax.callbacks import sending_errors

_EACH_LANE = "broadcast_all"


def call_host(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """`function(*arguments)` in NumPy, where the result is a pytree of arrays shaped and typed `like` that one.

    It is written for one lane, but `function` gets and returns arrays with a leading axis of lanes. An error that it
    raises ends the program.
    """
    structure: Any
    result_structure: Any
    (leaves, structure), (results, result_structure) = jax.tree.flatten(arguments), jax.tree.flatten(like)
    leaves, results = [jnp.asarray(leaf) for leaf in leaves], [jnp.asarray(result) for result in results]
    given, wanted = ([jax.ShapeDtypeStruct(each.shape, each.dtype) for each in side] for side in (leaves, results))

    def on_host(marker: Any, *words: Any) -> list[np.ndarray]:
        with sending_errors():
            arrays = [_unpacked(each, kind, marker.size) for each, kind in zip(words, given, strict=True)]
            found = result_structure.flatten_up_to(function(*structure.unflatten(arrays)))
            return [_packed(each, kind, marker.shape) for each, kind in zip(found, wanted, strict=True)]

    shapes = [jax.eval_shape(_to_words, result) for result in results]
    pairs = zip(_called_back(on_host, shapes, jnp.int8(0), *map(_to_words, leaves)), wanted, strict=True)
    found = [lax.bitcast_convert_type(words, kind.dtype) if _is_wide(kind) else words for words, kind in pairs]
    return result_structure.unflatten(found)


def _called_back(function: Callable[..., list[np.ndarray]], shapes: list[Any], *arrays: jax.Array) -> list[jax.Array]:
    """On a CPU it reads XLA's buffers themselves, since `pure_callback` needs a free thread of XLA's to copy them."""

    def in_place(_: Any, outputs: list[Any], *inputs: Any) -> None:
        found = function(*(np.asarray(buffer).copy() for buffer in inputs))
        for output, values in zip(outputs, found, strict=True):
            np.asarray(output)[...] = values

    return lax.platform_dependent(
        *arrays,
        cpu=buffer_callback(in_place, shapes, vmap_method=_EACH_LANE),
        default=lambda *given: jax.pure_callback(function, shapes, *given, vmap_method=_EACH_LANE),
    )


# A callback runs on a thread where JAX has no 64-bit types, and would round them. So they travel as pairs of words.


def _is_wide(array: Any) -> bool:
    return array.dtype.itemsize == 8


def _to_words(array: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(array, jnp.uint32) if _is_wide(array) else array


def _unpacked(words: Any, kind: jax.ShapeDtypeStruct, lanes: int) -> np.ndarray:
    return np.ascontiguousarray(words).view(kind.dtype).reshape(lanes, *kind.shape)


def _packed(values: Any, kind: jax.ShapeDtypeStruct, lanes: tuple[int, ...]) -> np.ndarray:
    array = np.ascontiguousarray(values, kind.dtype)
    words = array.view(np.uint32) if _is_wide(kind) else array
    return words.reshape((*lanes, *kind.shape) + (2,) * _is_wide(kind))

"""The file of `rbjax act --memory`: JSON, with a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import rbjax
from rbjax import storage
from rbjax.acting.resumable import Checkpoint
from rbjax.cli.roster import Member
from rbjax.errors import InputError

_KIND, _FORMAT = "rbjax act memory", 1
START_AGAIN = "To start again from step 0, name a new file with --memory."


class Saved(NamedTuple):
    """The `settings` that may not change from call to call, the `roster`, and the agent's `checkpoint`."""

    settings: dict[str, Any]
    roster: list[Member]
    checkpoint: Checkpoint


def read(path: Path) -> Saved | None:
    """None if there is no such file yet."""
    if not os.path.exists(path):
        return None
    try:
        data = storage.read_json(path)
    except InputError as error:
        if isinstance(error.__context__, OSError):
            raise
        data = {}
    if data.get("kind") == _KIND and isinstance(data.get("format"), int) and data["format"] > _FORMAT:
        raise InputError(f"{path} was written by rbjax {data.get('rbjax')}, in a newer format. Upgrade rbjax.")
    if data.pop("checksum", None) != _checksum(data) or data.get("kind") != _KIND:
        raise InputError(
            f"{path} is damaged, was edited, or is not a memory that rbjax act wrote. Restore a copy. {START_AGAIN}"
        )
    leaves = [
        np.frombuffer(bytes.fromhex(leaf["bytes"]), jnp.dtype(leaf["dtype"])).reshape(leaf["shape"])
        for leaf in data["memory"]
    ]
    roster = [Member(**member) for member in data["arms"]]
    return Saved(data["settings"], roster, Checkpoint(data["step"], leaves, data["end_of_queue"]))


@contextmanager
def saving(path: Path, saved: Saved) -> Iterator[None]:
    """Writes a draft at once. It replaces the file only if the block then ends without an error."""
    data = {
        "kind": _KIND,
        "format": _FORMAT,
        "rbjax": rbjax.__version__,
        "step": saved.checkpoint.steps,
        "settings": saved.settings,
        "arms": [member._asdict() for member in saved.roster],
        "end_of_queue": saved.checkpoint.end_of_queue,
        # As bytes, since JSON has no infinities, and a number's type matters.
        "memory": [
            {"dtype": leaf.dtype.name, "shape": leaf.shape, "bytes": leaf.tobytes().hex()}
            for leaf in saved.checkpoint.leaves
        ],
    }
    with storage.replacing(path.resolve()) as file:
        file.write(storage.to_json(data | {"checksum": _checksum(data)}).encode())
        file.flush()
        yield


def _checksum(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()

"""Starts JAX. Whatever may be the first to need a device asks here, so that a card that fails is no traceback."""

import warnings
from collections.abc import Callable
from typing import Any

import jax

from rbjax.errors import InputError, ResultWarning


def local_devices(why_no_card: Callable[[], str | None] = lambda: None) -> tuple[Any, ...]:
    """JAX's default devices, or the CPU's with a warning if a card fails to start.

    If JAX itself settles for the CPU, the warning is whatever `why_no_card` says.
    """
    try:
        devices = jax.local_devices()
        warning = why_no_card() if devices[0].platform == "cpu" else None
    except RuntimeError as error:
        said = str(error).partition("\n")[0].partition(" (you may need")[0].partition(" (set JAX_")[0].rstrip(".")
        devices = _cpu_after_failure(said)
        warning = (
            f"This machine has a GPU, but it failed to start, so the CPU is used. JAX said: {said}. If another process "
            "holds the card (nvidia-smi shows that), wait for it or choose another card with CUDA_VISIBLE_DEVICES, and "
            "start Python again."
        )
    if warning:
        warnings.warn(warning, ResultWarning, stacklevel=5)
    return tuple(devices)


def _cpu_after_failure(said: str) -> list[Any]:
    """JAX starts the CPU first, and keeps it, unless it was told to begin with something else."""
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        raise InputError(
            f"JAX_PLATFORMS is {jax.config.values['jax_platforms']!r}, which failed to start. JAX said: {said}. Unset "
            "it to use the CPU, or see with nvidia-smi whether another process holds the card."
        ) from None

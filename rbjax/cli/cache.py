"""The command's folder of compiled programs, which spares later commands from compiling them again."""

import contextlib
import os
import re
from pathlib import Path

DAMAGE_WARNING = r"Error reading persistent compilation cache entry for '([\w.]+)'"
_LARGEST_SIZE = 500 * 10**6


def keep_compilations() -> None:
    """Turns JAX's persistent cache on, in the user's cache folder unless JAX was given another."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "rbjax"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            _restore_access_times(folder)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _LARGEST_SIZE)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def heal(warning: str) -> bool:
    """If JAX is warning of a damaged entry, deletes those of that function and returns True.

    JAX then compiles the program, but would never store it in the place of an entry that exists.
    """
    if not (damage := re.match(DAMAGE_WARNING, warning)):
        return False
    import jax

    for path in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damage[1]}-*-cache"):
        with contextlib.suppress(OSError):
            path.unlink()
    return True


def _restore_access_times(folder: Path) -> None:
    """One entry without its file of access time, as a kill can leave, makes JAX fail to store any other."""
    names = {path.name for path in folder.iterdir()}
    for name in names:
        if name.endswith("-cache") and (partner := name.removesuffix("-cache") + "-atime") not in names:
            (folder / partner).touch()

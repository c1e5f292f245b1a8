"""The NVIDIA cards that this machine's driver reports, and which build of JAX each needs.

It uses only the standard library, because `scripts/setup` runs it before anything is installed. Run as a script, it
prints the extra to install, or nothing.
"""

import os
import platform
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple


class Build(NamedTuple):
    """One of JAX's CUDA builds: rbjax's `extra` for it, its `plugin`, and the oldest driver and card that it takes."""

    extra: str
    plugin: str
    driver: int
    capability: float


# From JAX's installation guide, the newest first.
BUILDS = (Build("cuda", "jax-cuda13-plugin", 580, 7.5), Build("cuda12", "jax-cuda12-plugin", 525, 5.2))
_PLATFORMS_WITH_BUILDS = (("linux", "x86_64"), ("linux", "aarch64"))


class Card(NamedTuple):
    """Its `name`, the major version of its `driver`, and its compute `capability`."""

    name: str
    driver: int
    capability: float


def find_cards() -> list[Card]:
    """None are found if there is no driver, or if it does not answer."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        printed = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        fields = [line.rsplit(",", 2) for line in printed.splitlines()]
        return [Card(name, int(driver.split(".")[0]), float(capability)) for name, driver, capability in fields]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def build_for(cards: list[Card]) -> Build | None:
    """The newest build that takes all the cards, if there is one."""
    suitable = (build for build in BUILDS if all(_takes(build, card) for card in cards))
    return next(suitable, None) if cards and _has_builds() else None


def unused_card_warning() -> str | None:
    """For a process in which JAX has only the CPU: if there is a card, why it is not used, and how to mend that."""
    platforms, visible = os.environ.get("JAX_PLATFORMS", "cuda"), os.environ.get("CUDA_VISIBLE_DEVICES")
    if platforms == "cpu" or visible in ("", "-1") or not (cards := find_cards()):
        return None
    reason = _reason(cards)
    return f"This machine has a GPU ({cards[0].name}), but JAX cannot use it, so the CPU is used. {reason}"


def _has_builds() -> bool:
    return (sys.platform, platform.machine()) in _PLATFORMS_WITH_BUILDS


def _takes(build: Build, card: Card) -> bool:
    return card.driver >= build.driver and card.capability >= build.capability


def _reason(cards: list[Card]) -> str:
    if not _has_builds():
        remedy = "To use the card, run rbjax in WSL 2. " * (sys.platform in ("win32", "cygwin"))
        return (
            f"JAX has CUDA builds only for Linux on x86-64 and ARM64. {remedy}"
            "To keep to the CPU without this warning, set JAX_PLATFORMS=cpu."
        )
    if (wanted := build_for(cards)) is None:
        oldest = BUILDS[-1]
        return (
            f"JAX needs driver {oldest.driver} and compute capability {oldest.capability}, and this card has "
            f"{cards[0].driver} and {min(card.capability for card in cards)}. Update the driver, or use a newer card."
        )
    install = f'in rbjax\'s folder, run: pip install ".[{wanted.extra}]"'
    installed = {build: version for build in BUILDS if (version := _version(build.plugin))}
    if not installed:
        return f"No CUDA build of JAX is installed. To install one, {install}"
    stale = [build for build, version in installed.items() if version != _version("jaxlib")]
    unsuited = [build for build in installed if not all(_takes(build, card) for card in cards)]
    if not (stale or unsuited or len(installed) > 1):
        return (
            "Its CUDA build failed to start. See with nvidia-smi whether another process holds the card. If none does, "
            "unset LD_LIBRARY_PATH, and see JAX's own message if it still fails."
        )
    if unsuited:
        cause = (
            f"{unsuited[0].plugin} needs driver {unsuited[0].driver} and compute capability {unsuited[0].capability}."
        )
    elif stale:
        cause = f"{stale[0].plugin} is version {installed[stale[0]]}, but jaxlib is {_version('jaxlib')}."
    else:
        cause = "Two CUDA builds are installed, and they clash."
    packages = " ".join(f"{build.plugin} {build.plugin.replace('plugin', 'pjrt')}" for build in installed)
    return f"{cause} Run: pip uninstall {packages}; and then {install}"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    print(build.extra if (build := build_for(find_cards())) else "")

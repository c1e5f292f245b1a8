"""Models from logs, and beliefs."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas

import rbjax
from benchmarks.horizons import patients
from benchmarks.rows import Row, race, seconds_of


def logs():
    """Ten million rows against pandas reading them, and a study of arms that are seen only when active."""
    random = np.random.default_rng(0)
    for arms, is_shuffled, has_text in ((10**5, False, False), (2 * 10**5, True, True), (10**6, True, False)):
        arm, step = np.divmod(random.permutation(10**7) if is_shuffled else np.arange(10**7), 10**7 // arms)
        columns = {
            "arm": arm,
            "step": step,
            "state": random.integers(2, size=10**7),
            "action": random.integers(2, size=10**7),
        }
        if has_text:
            dates = pandas.date_range("2024-01-01", periods=step.max() + 1, freq="7D").strftime("%Y-%m-%d")
            names = ([f"P{number}" for number in range(arms)], dates, ["bad", "good"], ["wait", "call"])
            columns = dict(zip(columns, map(pandas.Categorical.from_codes, columns.values(), names), strict=True))
        with tempfile.TemporaryDirectory() as folder:
            pandas.DataFrame(columns).to_csv(path := Path(folder) / "log.csv", index=False)
            own, plain = race(partial(rbjax.from_log, path, budget=50), partial(pandas.read_csv, path))
        case = (
            f"{arms:,} arms, {'shuffled' if is_shuffled else 'in order'}, {'text and dates' if has_text else 'numbers'}"
        )
        yield Row(case, own, "pandas.read_csv", plain, 1 / 3)
    unseen = rbjax.RestlessBandit(**patients(100, horizon=180).to_dict() | {"observed": "when_active"})
    study = partial(rbjax.study, unseen, ["whittle", "myopic", "lp_index"], progress=False)
    yield Row("100 arms seen only when active, 180 steps, three policies", seconds_of(study), "a minute", 60, 1)

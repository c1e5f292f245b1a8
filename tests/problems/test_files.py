import contextlib
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rbjax
from rbjax import files, instances, storage
from tests.support import tolerating

CLEAN = {
    "transitions": [[[1, 0], [0, 1]], [[0.5, 0.5], [1, 0]]],
    "rewards": [[0, 1], [2, 0]],
    "budget_fraction": 0.29,
    "axes": "sas",
}
TEXT, EXPECTED = json.dumps(CLEAN, indent=1), rbjax.RestlessBandit(**CLEAN).fingerprint
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["types", "exactly"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=10,
)


@pytest.mark.parametrize("name", instances.BUILT_IN)
@pytest.mark.parametrize("ending", [".json", ".npz"])
def test_built_in_problems_survive_saving(name, ending, tmp_path):
    problem = rbjax.load(name, **{"arms": 5} if name == "heterogeneous" else {})
    rbjax.save(problem, tmp_path / f"p{ending}")
    assert rbjax.load(tmp_path / f"p{ending}").fingerprint == problem.fingerprint


@pytest.mark.parametrize(
    "data",
    [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\r\n").encode(), TEXT.upper().encode()],
)
def test_json_as_users_save_it(data, tmp_path):
    (path := tmp_path / "mon problème 1.JSON").write_bytes(data)
    assert rbjax.load(path).fingerprint == EXPECTED


def test_npz_as_users_save_it(tmp_path):
    transitions, rewards = np.asfortranarray(CLEAN["transitions"], "float32"), np.array(CLEAN["rewards"], ">i2")
    np.savez_compressed(
        tmp_path / "p.npz",
        transitions=transitions,
        rewards=rewards,
        budget_fraction=np.float32(0.29),
        constraint="At-Most",
        axes="sas",
    )
    assert rbjax.load(tmp_path / "p.npz").fingerprint == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-9], "as JSON"),
        ("[1]", "one JSON object"),
        (TEXT.replace("rewards", "reward"), "Unknown key 'reward'. Use one of: transitions, rewards"),
        (TEXT.replace("{", '{"rewards": 1,'), "appears twice"),
        (TEXT.replace("{", '{"costs": 1,'), "not keys of both"),
        (json.dumps({"transitions": 1, "rewards": 1}), "'budget_fraction' is missing"),
    ],
)
def test_bad_files_are_named(text, message, tmp_path):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(rbjax.InputError, match=rf"bad\.json.*{message}"):
        rbjax.load(path)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "p.npz", **CLEAN | {"rewards": np.array(CLEAN["rewards"], object)})
    with pytest.raises(rbjax.InputError, match="plain arrays"):
        rbjax.load(tmp_path / "p.npz")


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "p.npz", transitions=np.zeros(10**6))
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 10 * path.stat().st_size)
    with pytest.raises(rbjax.InputError, match="8,000,128 bytes"):
        rbjax.load(path)


def test_a_header_that_claims_a_huge_array_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "p.npz", "w") as archive, archive.open("transitions.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(rbjax.InputError, match=r"p\.npz"):
        rbjax.load(tmp_path / "p.npz")


@pytest.mark.long
@settings(max_examples=600)
@given(st.data(), st.sampled_from([rbjax.RestlessBandit(**CLEAN), instances.typed(2, 2, 2, 1)]), JSON_VALUES)
def test_any_value_gives_a_sound_problem_or_an_input_error(data, problem, value):
    content = storage.plain(problem.to_dict())
    holder, key = content, data.draw(st.sampled_from([*content, "population", "fractions"]))
    while isinstance(holder.get(key) if holder is content else holder[key], list) and data.draw(st.booleans()):
        holder, key = holder[key], 0
    holder[key] = value
    with contextlib.suppress(rbjax.InputError):
        loaded = files.from_dict(content, "fuzzed")
        assert np.allclose(loaded.P.sum(axis=-1), 1) and np.isfinite(loaded.r).all() and (loaded.c >= 0).all()


@tolerating("is ignored")  # Damage can turn a key into a remark.
@settings(max_examples=400)
@given(st.sampled_from([".json", ".npz"]), st.floats(0, 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_damaged_bytes_give_a_problem_or_an_input_error(tmp_path_factory, ending, place, damage, cut):
    rbjax.save(rbjax.RestlessBandit(**CLEAN), path := tmp_path_factory.getbasetemp() / f"damaged{ending}")
    data = path.read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at] + damage + (b"" if cut else data[at + len(damage) :]))
    with contextlib.suppress(rbjax.InputError):
        assert rbjax.load(path).states == 2

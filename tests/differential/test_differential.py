"""A quick slice of the differential tests. scripts/differential.py runs thousands."""

from dataclasses import replace

import pytest

import rbjax
from tests.differential import checks
from tests.differential.cases import SEEDS_OF_A_DESIGN, Case, Design
from tests.differential.sequences import check_sequence
from tests.support import long


@pytest.mark.parametrize("design", [0, 1, 9, 21, *map(long, (3, 4, 5, 8, 16, 39, 27, 54))])
def test_random_cases_agree_with_every_reference(design):
    seeds = range(design * SEEDS_OF_A_DESIGN, design * SEEDS_OF_A_DESIGN + 3)
    assert any([checks.check(Case.drawn(seed)) for seed in seeds])


@pytest.mark.parametrize(("seed", "calls"), [(0, 6), long(3, 12)])
def test_shared_objects_and_folders_give_what_fresh_ones_give(seed, calls, tmp_path):
    assert check_sequence(seed, calls, tmp_path) > calls / 2


@pytest.mark.long
@pytest.mark.parametrize("seed", [625, 1864])
def test_cases_that_were_once_wrong(seed):
    assert checks.check(Case.drawn(seed))


def test_every_built_in_policy_is_drawn():
    assert {Design.drawn(number).policy for number in range(250)} >= rbjax.policies.names.BUILT_IN.keys()


def test_a_simulation_of_slightly_other_arms_is_caught(monkeypatch):
    case = Case.drawn(0)
    shifted = replace(case, model=replace(case.model, r=case.model.r + 0.01)).problem()
    monkeypatch.setattr(Case, "problem", lambda _: shifted)
    with pytest.raises(AssertionError):
        checks.check(case)

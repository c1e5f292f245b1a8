"""Placement, memory and compiling on a card, for which the CPU stands in with a card's schedule."""

import threading
from dataclasses import replace

import jax
import pytest

import rbjax
from rbjax.engines import choice, driver
from rbjax.engines.hybrid.bulk import Bulk
from rbjax.engines.hybrid.engine import Hybrid
from rbjax.engines.id_kernel.engine import Tiles
from rbjax.engines.jobs import Job
from rbjax.engines.worker import Worker
from rbjax.memo import Memo
from rbjax.runtime import execution, placement
from rbjax.runtime.devices import Hardware, Pool
from rbjax.runtime.runner import Runner
from rbjax.schedule import GpuSchedule, Schedule
from tests.support import assert_same_records, bandit, fetched, run_of

CPU = tuple(jax.local_devices(backend="cpu"))
H100 = Pool(CPU, GpuSchedule(arms_at_once=2**25), threads=3)
HOST = Pool(CPU, Schedule(processors=16), threads=16)
SMALL_CARD = Pool(CPU, GpuSchedule(arms_at_once=2**17), threads=3)


def fetch(hardware, run, count):
    return Runner(hardware).fetch([Job(run, range(count))])[0]


def test_the_host_takes_small_jobs_and_few_counts_and_the_card_the_rest():
    def pool_for(policy, arms, engine, count, steps=1000):
        jobs = [Job(run_of(rbjax.load("three-state"), policy, arms, engine, steps=steps), range(count))]
        [pool] = [pool for pool, given in placement.Placement(Hardware(H100, HOST)).split(jobs).items() if given]
        return pool

    assert pool_for("id", 1000, "per_arm", 1024) == pool_for("lp_index", 10**6, "counts", 64, 10**6) == HOST
    assert pool_for("id", 10**6, "per_arm", 1024) == pool_for("lp_index", 10**6, "counts", 10**6) == H100


def test_work_that_is_split_between_a_card_and_its_host_gives_the_same_records(monkeypatch):
    cases = [(bandit(1), "id", 10**4, "hybrid"), (bandit(1), "random_tiebreak", 10**6, "counts")]
    jobs = [Job(run_of(*case), range(8)) for case in cases]
    monkeypatch.setattr(placement, "_seconds_saved", lambda family, *_: 100 if family[0] is jobs[0] else -1)
    for got, case in zip(Runner(Hardware(SMALL_CARD, Pool.of_cores(CPU))).fetch(jobs), cases, strict=True):
        assert_same_records(got, fetched(run_of(*case)))


@pytest.mark.parametrize("error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")])
def test_a_batch_that_runs_out_of_memory_is_halved(error, monkeypatch):
    run, sizes, complete = run_of(bandit(1), "id", 77, "per_arm"), [], driver.complete
    usual = fetch(Hardware(SMALL_CARD), run, 40)

    def limited(batch):
        sizes.append(batch.count)
        if batch.count > 10:
            raise error
        return complete(batch)

    monkeypatch.setattr(driver, "complete", limited)
    assert_same_records(fetch(Hardware(SMALL_CARD), run, 40), usual)
    assert sorted(set(sizes)) == [10, 20, 40]


@pytest.mark.long
def test_a_batch_is_sized_from_its_compiled_program(monkeypatch):
    case, sizes, complete = (bandit(1), "lp_index", 1000, "per_arm"), [], driver.complete
    usual = fetched(run_of(*case), 128)
    monkeypatch.setattr(driver, "complete", lambda batch: [complete(batch), sizes.append(batch.count)][0])
    assert_same_records(fetch(Hardware(replace(SMALL_CARD, batch_bytes=2**19)), run_of(*case), 128), usual)
    assert sum(sizes) == 128 and max(sizes) <= 64


def test_the_readmes_study_takes_at_most_three_tile_shapes_on_a_card(monkeypatch):
    # A hybrid batch lays its tail out as it begins. No arm need be drawn for that.
    for kind in (Bulk, Tiles):
        monkeypatch.setattr(kind, "begin", lambda _: None)
    shapes = set()
    for arms in (100, 300, 1000, 3000, 10_000):
        run = run_of(rbjax.load("flappy-bird"), "id", arms, "auto", burn_in=2080, steps=2080)
        for recipe in choice.recipes([Job(run, range(1024))], H100.schedule):
            with jax.enable_x64(True):
                batch = recipe.make(recipe.jobs, Worker(CPU[0], H100.schedule))
                if isinstance(batch, Hybrid):
                    batch.begin()
            tiles = getattr(batch, "tail", batch)
            length = tiles.worker.schedule.length
            shapes.add((tiles.layout.shape, tiles.layout.segments.shape[1:], length, len(tiles.no_requests)))
    assert 1 <= len(shapes) <= 3


def test_programs_compile_side_by_side_while_others_run():
    held, both_compiling = Memo(), threading.Barrier(3, timeout=30)
    held.get("ready", lambda: "program")
    threads = [
        threading.Thread(target=held.get, args=(key, lambda: [both_compiling.wait() for _ in range(2)])) for key in "ab"
    ]
    for thread in threads:
        thread.start()
    both_compiling.wait()
    assert held.get("ready", list) == "program"
    both_compiling.wait()
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("engine", ["counts", "per_arm"])
def test_a_batch_that_is_cut_down_does_not_go_back_to_the_program_that_was_too_large(engine):
    recipe = choice.recipes([Job(run_of(bandit(1), "lp_index", 10, engine, steps=20), range(1024))], Schedule())[0]
    first = recipe.make.keywords["lanes"]
    for _ in range(5):
        recipe = execution._cut_down(recipe, 2)[0]
    assert recipe.make.keywords["lanes"] <= first / 8

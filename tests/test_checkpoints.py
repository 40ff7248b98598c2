"""Odd paths, full disks, damage, and runs that share a folder."""

import errno
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

import orcaid_jax as ox
from orcaid_jax.cli import files
from orcaid_jax.loop.checkpoints import Checkpoints

# Over ten arrays, whose names then sort out of order.
STATE = {"flag": np.bool_(True), "none": np.zeros((0, 3)), "rows": list(np.eye(12, dtype="f4"))}


@pytest.mark.parametrize("name", ["runs[1]", "[", "a*b?", "(x|y)+$", "{0} 100%41#", "ü\\n"])
def test_any_folder_name_will_do(tmp_path, name):
    folder = tmp_path / name / name
    assert Checkpoints(folder, "run", False).load(0, STATE) is None
    Checkpoints(folder, "run", False).save(0, STATE)
    np.testing.assert_equal(Checkpoints(folder, "run", False).load(0, STATE), STATE)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_state_may_hold_keys_as_a_methods_memory_does(tmp_path, impl):
    store, key = Checkpoints(tmp_path, "run", False), jax.random.key(3, impl=impl)
    store.save(0, [key])
    assert store.load(0, jax.eval_shape(lambda: [key]))[0] == key


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path):
    store = Checkpoints(tmp_path, "run", False)
    store.save(0, [1])
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("os.fsync", side_effect=full), pytest.raises(ox.OrcaidError, match="No space"):
        store.save(0, [2])
    assert store.load(0, [0]) == [1]
    assert [path.name for path in store.folder.iterdir()] == ["0.npz"]


def test_damage_never_passes_for_a_state(tmp_path):
    store, state = Checkpoints(tmp_path, "run", False), [np.arange(5000)]
    store.save(0, state)
    whole = (path := store.folder / "0.npz").read_bytes()
    for damaged in whole[:20_000], whole[:20_000] + b"\xff" + whole[20_001:], b"":
        path.write_bytes(damaged)
        with pytest.raises(ox.OrcaidError, match=r"damaged.*delete"):
            store.load(0, state)


def test_a_run_discards_only_its_own_checkpoint(tmp_path):
    folders = [files.temporary_checkpoint(Namespace(out=tmp_path / "out", seed=s)) for s in "aab"]
    stores = [Checkpoints(folder, name, False) for folder, name in zip(folders, "aab", strict=True)]
    for store in stores:
        store.save(0, [1])
    files.discard(folders[0])
    assert stores[2].load(0, [0]) == [1]
    files.discard(folders[2])
    assert not any(tmp_path.iterdir())
    stores[1].save(0, [2])  # an equal run, which is still under way
    assert stores[1].load(0, [0]) == [2]


def test_equal_runs_at_once_never_see_half_a_checkpoint(tmp_path):
    def run(value):
        store = Checkpoints(tmp_path, "run", False)
        for _ in range(20):
            store.save(0, [np.full(5000, value)] * 2)
            assert np.ptp(store.load(0, [0, 0])) == 0

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))

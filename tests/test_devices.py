"""Four devices, and two processes, against one device."""

import socket
import subprocess
import sys

import jax
import numpy as np
import on_devices
import pytest

import orcaid_jax as ox


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_sweeps_and_sharded_runs_match_one_device(processes, tmp_path):
    command, port = (
        [sys.executable, on_devices.__file__, tmp_path, str(4 // processes)],
        free_port(),
    )
    peers = [[]] if processes == 1 else [["0", port], ["1", port]]
    running = [subprocess.Popen([*command, *peer]) for peer in peers]
    try:
        alone = {name: np.array(x) for name, x in on_devices.results(None, None, processes).items()}
        assert [process.wait(900) for process in running] == [0] * processes
    finally:
        for process in running:
            process.kill()

    for process in range(processes):
        shared = dict(np.load(tmp_path / f"{process}.npz"))
        for name in "sweep_returns", "sweep_planes":
            np.testing.assert_allclose(shared[name], alone[name], rtol=1e-5, err_msg=name)
        # Sums in another order can break a tie the other way. Such a fit must be as good, and some
        # must be the same.
        errors = [np.mean(each["fits"] ** 2, axis=1) for each in (shared, alone)]
        np.testing.assert_allclose(*errors, rtol=0.05)
        assert np.sum(np.abs(shared["fits"] - alone["fits"]).max(axis=1) < 1e-5) >= 1
        assert shared["steps"][0] == alone["steps"][0]
        np.testing.assert_allclose(shared["returns"][0], alone["returns"][0], rtol=1e-5)
        np.testing.assert_allclose(shared["errors"][0], alone["errors"][0], rtol=0.05)


def test_devices_are_a_list():
    with pytest.raises(ox.OrcaidError, match=r"such as jax\.devices"):
        ox.fit(jax.random.key(0), np.eye(3), np.ones(3), devices=4)

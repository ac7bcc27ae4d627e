"""Saves and loads that the remaining workers do again by themselves when one is lost."""

import pytest
from jobs import launch, script


@pytest.mark.parametrize("victim", [0, 1])
def test_with_restarts_a_save_outlives_a_worker(tmp_path, victim):
    # Its residual goes over the limit on a file's size, which kills it in the middle of its write.
    text = f"""
        import resource, signal, numpy as np, kvtrain
        with kvtrain.create() as kv:
            if not kv.restarted:
                kv.init("w", np.zeros(10000, np.float32))
                kv.set_gradient_compression("2bit")
                kv.pushpull("w", np.ones(10000, np.float32))
                if kv.rank == {victim}:
                    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
                kv.save({str(tmp_path / "saved")!r}, "kept")
                print("loaded", kv.load({str(tmp_path / "saved")!r}))
    """
    done = launch(*script(text), flags=["--max-restarts", 1])
    assert f"worker {victim} (pid" in done.stderr
    assert done.stdout == f"[worker {1 - victim}] loaded kept\n"


def test_a_load_outlives_the_worker_that_leads_it(tmp_path):
    # The leader warns of the damaged checkpoint between choosing one and loading it.
    text = f"""
        import logging, os, pathlib, numpy as np, kvtrain
        folder = pathlib.Path({str(tmp_path / "saved")!r})
        with kvtrain.create() as kv:
            kv.init("w", np.zeros(3, np.float32))
            for value in 1, 2:
                kv.pushpull("w", np.full(3, value, np.float32))
                kv.save(folder, value)
            if kv.rank == 0:
                (folder / "checkpoint-000002" / "worker-0.safetensors").write_bytes(b"")
                logging.getLogger("kvtrain").addFilter(lambda record: os.kill(os.getpid(), 9))
            print(kv.load(folder), kv.pull("w"))
    """
    done = launch(*script(text), flags=["--min-workers", 1])
    assert "going on without it" in done.stderr
    assert done.stdout == "[worker 1] 1 [2. 2. 2.]\n"

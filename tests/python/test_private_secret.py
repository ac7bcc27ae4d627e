"""A job that is started by hand with no secret is closed to all but its user."""

import contextlib
import os
import stat
import sys

import pytest
from jobs import PROGRAM, run, started

SCHEDULER = [PROGRAM, "scheduler", "--workers=1", "--servers=1"]
WORKER = [sys.executable, "-c", "import kvtrain; kvtrain.create().close()"]


@pytest.fixture
def user(tmp_path):
    """Gives the environment of a user with a home of that name."""

    def environment(name, **variables):
        (tmp_path / name).mkdir(exist_ok=True)
        return os.environ | {"HOME": str(tmp_path / name)} | variables

    return environment


def address_of(scheduler):
    return {"KVTRAIN_SCHEDULER": scheduler.stdout.readline().split()[-1]}


def test_its_user_gets_in_and_others_do_not(user, tmp_path):
    with started(*SCHEDULER, env=user("ada")) as scheduler:
        place = address_of(scheduler)
        for stranger in user("bob", **place), user("bob", KVTRAIN_INSECURE="1", **place):
            for command in [PROGRAM, "status"], [PROGRAM, "server"], WORKER:
                result = run(*command, env=stranger, check=False)
                assert result.returncode != 0
                assert "it needs the job's secret" in result.stderr
        own = user("ada", **place)
        assert "worker 0" in run(PROGRAM, "status", env=own).stdout
        assert "the job is starting" in run(PROGRAM, "diagnose", env=own, check=False).stdout
        with started(PROGRAM, "server", env=own):
            run(*WORKER, env=own)
            assert scheduler.wait() == 0
    assert stat.S_IMODE((tmp_path / "ada/.kvtrain/secret").stat().st_mode) == 0o600


def test_processes_that_start_together_agree_on_one(user, tmp_path):
    with contextlib.ExitStack() as stack:
        schedulers = [stack.enter_context(started(*SCHEDULER, env=user("ada"))) for _ in range(8)]
        for scheduler in schedulers:
            run(PROGRAM, "status", env=user("ada", **address_of(scheduler)))
    assert os.listdir(tmp_path / "ada/.kvtrain") == ["secret"]


@pytest.mark.parametrize(("name", "mode"), [(".kvtrain/secret", 0o640), (".kvtrain", 0o777)])
def test_one_that_others_could_know_is_refused(user, tmp_path, name, mode):
    with started(*SCHEDULER, env=user("ada")) as scheduler:
        address_of(scheduler)
    (tmp_path / "ada" / name).chmod(mode)
    result = run(*SCHEDULER, env=user("ada"), check=False)
    assert result.returncode == 2
    assert f"{name} is open to other users" in result.stderr


def test_a_job_is_closed_even_where_the_home_cannot_hold_a_secret(user, tmp_path):
    homeless = user("ada")
    (tmp_path / "ada/.kvtrain").symlink_to(tmp_path / "missing")
    with started(*SCHEDULER, env=homeless) as scheduler:
        place = address_of(scheduler)
        run(PROGRAM, "status", env=homeless | place)
        assert run(PROGRAM, "status", env=user("bob", **place), check=False).returncode == 2


def test_an_insecure_job_is_watched_freely_and_joined_only_on_purpose(user, tmp_path):
    with started(*SCHEDULER, "--insecure", env=user("ada")) as scheduler:
        place = address_of(scheduler)
        run(PROGRAM, "status", env=user("bob", **place))
        assert "KVTRAIN_INSECURE=1" in run(*WORKER, env=user("bob", **place), check=False).stderr
        with started(PROGRAM, "server", "--insecure", env=user("ada", **place)):
            run(*WORKER, env=user("bob", KVTRAIN_INSECURE="1", **place))
            assert scheduler.wait() == 0
    assert os.listdir(tmp_path / "ada") == []

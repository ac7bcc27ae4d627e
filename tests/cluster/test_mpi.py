from hosts import TRAINING, run
from watching import assert_same_model

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
LAUNCH = ("kvtrain", "launch", "--launcher=mpi")


def test_open_mpi_trains_across_hosts(hosts, local_model, tmp_path):
    (tmp_path / "hosts").write_text("".join(f"{host.name}\n" for host in hosts))
    flags = ("-H", tmp_path / "hosts", "-n", 3, "-s", 2, "--job-dir", tmp_path / "job")
    run(*LAUNCH, *flags, "--", "kvtrain", "train", *TRAINING, env=AS_ROOT)
    assert_same_model(tmp_path / "job", local_model)
    assert hosts[1].address in (tmp_path / "job/logs/server-1.log").read_text()


def test_without_a_host_file_it_runs_here_and_reports_the_workers_own_status():
    script = 'echo "$1" >&2; exit 7'
    command = ("-n", 1, "--", "sh", "-c", script, "sh", "it's : -n 2")
    result = run(*LAUNCH, *command, env=AS_ROOT, check=False)
    assert result.returncode == 1
    assert result.stderr.endswith("exited with status 7; its last lines:\n  it's : -n 2\n")

"""`kvtrain train --train -`."""

import gzip
import subprocess

import pytest
from following import HEADER, Follower, records, table, wait_until
from jobs import PROGRAM, run
from test_tables_command import predict


@pytest.fixture
def follower(tmp_path):
    with Follower(tmp_path) as follower:
        yield follower


def start(follower, *flags, **options):
    return follower.start(*flags, train="-", stdin=subprocess.PIPE, bufsize=0, **options)


def pipe(follower, content, *flags, **options):
    """Returns the exit status."""
    content = content.encode() if isinstance(content, str) else content
    start(follower, *flags, **options).process.communicate(content, timeout=100)
    return follower.process.returncode


@pytest.mark.parametrize("flags", [[], ["--workers=2", "--servers=2"]], ids=["alone", "cluster"])
def test_bad_lines_are_named_and_the_end_leaves_a_model(follower, flags):
    bad = b'\xff\xfe\nc1,30\n"c1,30,yes\nc1,old,yes\nc1,30,\n'
    content = HEADER.encode() + bad + records(3000).encode() + bad + records(9, 1).rstrip().encode()
    assert pipe(follower, content, *flags) == 0, follower.output()
    summary = follower.summary()
    assert summary["train_examples"] == 3009
    assert summary["classes"] == ["no", "yes"]
    assert follower.output().count("the line is skipped") == 10
    for line in *range(2, 7), *range(3007, 3012):
        assert f"standard input:{line}: " in follower.output()
    assert not (follower.job / "stdin").exists()
    assert len(predict(follower.job, follower.deliver("new.csv", table(5)))) == 5

    assert pipe(follower, "clicked,age,city\nyes,30,c1\n", *flags) == 0, follower.output()
    assert follower.summary()["train_examples"] == 3010


def test_lines_are_learned_as_they_come_and_outlive_a_kill(follower):
    start(follower, publish_every=3600).process.stdin.write(table(300).encode() + b"c1,3")
    follower.await_published(300)
    follower.process.stdin.write(b"0,yes\n" + records(99, seed=1).encode())
    follower.await_output("400 examples")
    follower.kill()
    assert follower.published() == 300

    stdin = start(follower).process.stdin
    follower.await_published(400)
    stdin.write(HEADER.encode())
    for number in range(1, 9):
        stdin.write(records(1, seed=number).encode())
        follower.await_published(400 + number)
    wait_until(lambda: len(list(follower.job.glob("stdin/*/0*"))) <= 4)
    assert follower.stop()["train_examples"] == 408


def test_a_second_run_in_the_folder_takes_none_of_its_input(follower):
    start(follower).process.stdin.write(table(300).encode())
    follower.await_published(300)
    with follower.deliver("other.csv", table(50)).open() as file:
        flags = ["--train=-", "--label=clicked", "--job-dir", follower.job]
        assert "another job" in run(PROGRAM, "train", *flags, stdin=file, check=False).stderr
        assert file.read() == table(50)


def test_it_takes_libsvm_and_tables_without_a_header(follower):
    lines = "".join(f"{i % 2} {i % 2}:1\n" for i in range(300))
    assert pipe(follower, "# a comment\n" + lines + "1 x\n", label=None) == 0, follower.output()
    assert follower.summary()["train_examples"] == 300
    assert "standard input:302: 'x' is not ID:VALUE" in follower.output()
    assert pipe(follower, records(40), "--columns=city,age,clicked", "--overwrite") == 0
    assert follower.summary()["train_examples"] == 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "standard input: there are no examples in it"),
        (HEADER, "standard input: there are no examples in it"),
        (records(10), "no header has the column 'clicked'"),
        (table(10, labels=("no", "no")), "standard input: every example has the label 'no'"),
        (gzip.compress(table(10).encode()), "pipe it through gunzip"),
    ],
    ids=["empty", "only a header", "no header", "one class", "gzip"],
)
def test_input_that_cannot_start_a_run_is_an_error(follower, content, message):
    assert pipe(follower, content) == 2
    assert message in follower.output()

"""Which files `kvtrain train --follow` reads, when, and how often."""

import gzip
import os
import shutil
import time

import pytest
from following import HEADER, Follower, records, table, tensors_of


@pytest.fixture
def follower(tmp_path):
    with Follower(tmp_path) as follower:
        yield follower


@pytest.fixture
def running(follower):
    """It has learned the 300 examples of first.csv."""
    follower.deliver("first.csv", table(300))
    follower.start().await_published(300)
    return follower


def test_a_file_is_not_read_while_it_is_being_written(running):
    for name in ".a.csv.Xy12Zq", "_SUCCESS", "a.csv.part", "a.csv.CRDOWNLOAD", "a.csv~", "#a.csv#":
        (running.incoming / name).write_text(table(1000))
    (running.incoming / "_temporary").mkdir()
    (running.incoming / "_temporary/part-0.csv").write_text(table(1000))
    os.mkfifo(running.incoming / "pipe.csv")
    with (running.incoming / "slow.csv").open("w") as slow:
        slow.write(table(100, seed=1))
        slow.flush()
        time.sleep(1.2)
        running.deliver("z.csv", table(1, seed=2))
        running.await_published(301)
        slow.write(records(20, seed=3))
    running.await_published(421)

    (running.incoming / "a.csv.part").rename(running.incoming / "a.csv")
    running.await_published(1421)
    (running.incoming / "day=2/hour=3").mkdir(parents=True)
    (running.incoming / "day=2/hour=3/no newline.csv").write_text(table(7, seed=4).rstrip())
    running.await_published(1428)
    assert "warning" not in running.output()


def test_each_example_is_learned_once_whatever_happens_to_its_file(running):
    def expect_nothing_new(examples):
        running.deliver(f"z{examples}.csv", table(1))
        running.await_published(examples + 1)

    path = running.incoming / "first.csv"
    with path.open("a") as file:
        file.write(records(40, seed=1))
    running.await_published(340)
    path.touch()
    path.chmod(0o600)
    path = path.rename(running.incoming / "renamed.csv")
    expect_nothing_new(340)
    path.rename(running.folder / "away").rename(path)
    running.deliver("renamed.csv.gz", gzip.compress(path.read_bytes().replace(b"\n", b"\r\n")))
    running.await_output("renamed.csv.gz has been replaced by the same examples")
    path.unlink()
    expect_nothing_new(341)
    running.deliver("renamed.csv", table(50, seed=2))
    running.await_published(392)
    assert "renamed.csv has been replaced, and is read from its start" in running.output()
    (running.incoming / "renamed.csv.gz").unlink()
    running.stop()

    # A copy of the folder has other inodes and times.
    shutil.copytree(running.incoming.rename(running.folder / "old"), running.incoming)
    running.start()
    expect_nothing_new(392)
    assert running.stop()["train_examples"] == 393


def test_a_line_that_was_cut_off_does_not_repeat_its_file(running):
    path = running.deliver("cut.csv", "clicked,city,age\n" + "yes,c1,30\n" * 100 + "no,c2,4")
    running.await_published(401)
    with path.open("a") as file:
        file.write("1\nyes,c3,50\n")
    running.await_published(403)
    assert "warning" not in running.output()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table(20_000) + "c1,30\n", "bad.csv:20002: the record has 2 cells, not 3"),
        (table(50) + "c1,old,yes\n", "bad.csv:52: column 'age' holds numbers"),
        (table(50) + "c1,30,maybe\n", "bad.csv:52: the label 'maybe' is not a class"),
        ("city,clicked\nc1,yes\n", "bad.csv: it has no column 'age'"),
        (gzip.compress(table(5000).encode())[:-100], "the gzip data is cut off"),
    ],
    ids=["short record", "text", "new class", "no column", "cut gzip"],
)
def test_a_bad_file_is_set_aside_whole_until_it_is_mended(running, content, cause):
    bad = running.deliver("bad.csv", content)
    before = bad.read_bytes()
    running.await_output(cause)
    running.deliver("good.csv", table(10, seed=1))
    running.await_published(310)
    assert bad.read_bytes() == before
    assert running.output().count("set aside") == 1
    assert cause in (running.job / "logs/data.log").read_text()
    bad.write_text(table(25, seed=2))
    running.await_published(335)


def test_bad_first_files_and_one_class_do_not_fix_the_rules(follower):
    follower.deliver("0 short.csv", table(100) + "c1\n")
    follower.deliver("1 only no.csv", table(200, labels=("no", "no")))
    follower.start().await_output("every example has the label 'no'; waiting")
    follower.kill()
    follower.deliver("2 only yes.csv", table(200, seed=1, labels=("yes", "yes")))
    follower.deliver("0 other.csv", "colour,clicked\n" + "red,a\nblue,b\n" * 300)
    follower.start().await_published(400)
    assert follower.stop()["classes"] == ["no", "yes"]
    assert follower.output().count("0 short.csv:102") == 1
    assert "0 other.csv: it has no column 'age'" in follower.output()


def test_declared_classes_may_come_later(follower):
    follower.deliver("1.csv", table(300, labels=("no", "no")))
    follower.start("--classes=yes,no,maybe").await_published(300)
    follower.deliver("2.csv", table(10, labels=("maybe", "yes")))
    follower.await_published(310)
    assert follower.stop()["classes"] == ["maybe", "no", "yes"]
    for flag, message in (
        ("--classes=a,b", "--classes differ"),
        ("--task=regress", "--task classify"),
    ):
        assert follower.start(flag).process.wait() == 2
        assert message in follower.output()
    assert follower.start(label="city").process.wait() == 2
    assert "the checkpoint is for --label 'clicked'" in follower.output()


def test_the_form_of_a_later_file_changes_no_byte_of_the_model(tmp_path):
    cells = [line.split(",") for line in records(200, seed=1).splitlines()]
    rows = [f"{label.upper()};x;{age.replace('.', ',')};{city}\r\n" for city, age, label in cells]
    saved = "\ufeffExport of today\r\nClicked;note;AGE;city\r\n" + "".join(rows)
    models = []
    for name, content in ("clean", table(200, seed=1)), ("saved", gzip.compress(saved.encode())):
        with Follower(tmp_path / name) as follower:
            follower.deliver("1.csv", table(300))
            follower.start().await_published(300)
            follower.deliver("2", content)
            follower.await_published(500)
            follower.stop()
        models.append(tensors_of(follower.job))
    assert models[0] == models[1]
    assert "column 'note' is not one of the model's" in follower.output()


def test_it_follows_a_glob_of_libsvm_files_and_survives_huge_values(follower):
    lines = "".join(f"{i % 2} {i % 2}:1 {10 + i % 7}:1\n" for i in range(1000))
    follower.deliver("1.svm", "# a comment\n" + lines)
    follower.deliver("notes.txt", "no data")
    follower.start("--model=fm", train="incoming/*.svm", label=None).await_published(1000)
    follower.deliver("2.svm", lines + "1 5\n")
    follower.await_output("2.svm:1001: '5' is not ID:VALUE")
    follower.deliver("3.svm", gzip.compress(b"1 0:1e38 10:1e38\n" + lines.encode()))
    follower.await_published(2001)
    assert follower.stop()["auc"] > 0.9
    assert "notes.txt" not in follower.output()


def test_a_wild_amount_does_not_end_a_regression(follower):
    amounts = "".join(f"c{i % 2},{i % 9}.5,{100 + 50 * (i % 2)}\n" for i in range(2000))
    follower.deliver("1.csv", HEADER + amounts)
    follower.start("--task=regress").await_published(2000)
    follower.deliver("2.csv", HEADER + "c1,3,1e90\n" + amounts)
    follower.await_published(4001)
    assert follower.stop()["rmse"] < 50

import json
import random
import re
import sys

from jobs import ROOT, launch, run

EXAMPLES = ROOT / "examples"
QUICK = ["--examples=2000", "--epochs=2", "--compression=2bit-auto"]


def test_least_squares_runs_alone_and_launched_unchanged():
    example = EXAMPLES / "least_squares.py"
    assert run(sys.executable, example).stdout == "slope 3.00, intercept -1.00\n"
    assert launch(example).stdout == "[worker 0] slope 3.00, intercept -1.00\n"


def test_fashion_cnn(tmp_path):
    launch(EXAMPLES / "fashion_cnn.py", *QUICK, flags=["--job-dir", tmp_path])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["accuracy"] > 0.7
    assert summary["bytes_saved"] > 5 * (summary["bytes_pushed"] + summary["bytes_pulled"])


def test_two_tower_stops_by_recall(tmp_path):
    launch(EXAMPLES / "two_tower.py", flags=["--job-dir", tmp_path])
    summary = json.loads((tmp_path / "summary.json").read_text())
    recalls = [json.loads(line)["recall@10"] for line in (tmp_path / "metrics.jsonl").open()]
    # Ten items at random would give 0.05.
    assert summary["recall@10"] == max(recalls) > 0.6
    assert len(recalls) == summary["epochs"] <= summary["best_epoch"] + 2 < 100
    assert summary["train_examples"] == 20_000 * len(recalls)


def test_ddp_hook():
    output = launch(
        EXAMPLES / "ddp_hook.py", *QUICK, flags=["--env", "GLOO_SOCKET_IFNAME=lo"]
    ).stdout
    accuracy, pushed = re.search(r"accuracy (\S+), pushed (\d+)", output).groups()
    assert float(accuracy) > 0.7
    assert int(pushed) > 1_000_000


def test_word_embeddings_find_the_words_of_a_generated_topic(tmp_path):
    topics = [[f"{topic}{number}" for number in range(6)] for topic in "abcd"]
    generator = random.Random(0)
    lines = [" ".join(generator.choices(generator.choice(topics), k=20)) for _ in range(201)]
    (tmp_path / "text").write_text("\n".join(lines))
    output = launch(EXAMPLES / "word_embeddings.py", "--near=c0", tmp_path / "text").stdout
    assert sorted(output.split("near c0:")[1].split()) == topics[2][1:]


def test_recommender_learns_each_users_genre():
    # Never predicting a click would give 0.75.
    assert float(launch(EXAMPLES / "recommender.py").stdout.split()[-1]) > 0.95


def test_gpt_learns_english_and_sends_few_bytes():
    output = launch(EXAMPLES / "gpt.py", "--steps=200", "--local-steps=20").stdout
    loss, sent, whole = re.search(r"loss (\S+); sent (\S+) bytes instead of (\S+)", output).groups()
    # The frequencies of single letters would give about 3.3.
    assert float(loss) < 2.6
    assert 200 * int(sent.replace(",", "")) < int(whole.replace(",", ""))

"""report.html, in Chromium."""

import json

import numpy as np
import pandas as pd
import pytest
from jobs import PROGRAM, run
from selenium import webdriver

HOSTILE = "<img src=x onerror=alert(1)></td>&amp;'"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    for argument in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path_factory.mktemp('chromium')}",
    ):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as driver:
        yield driver


def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": random.normal(size=2000), HOSTILE: random.normal(size=2000)})
    return frame.assign(amount=frame[HOSTILE] + random.normal(0, 0.5, 2000))


def train(folder, frame, *flags):
    frame.to_csv(folder / "a.csv", index=False)
    return run(PROGRAM, "train", "--train", folder / "a.csv", "--job-dir", folder / "run", *flags)


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def test_the_page_stands_alone_and_users_text_stays_text(browser, tmp_path):
    frame = table()
    frame["label"] = np.where(frame.pop("amount") > 0, "</svg><script>alert(1)</script>", "!")
    assert train(tmp_path, frame).stderr == ""
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    browser.get((tmp_path / "run/report.html").as_uri())

    assert texts(browser, "h2") == ["Learning curves", "ROC", "Calibration", "Columns"]
    assert texts(browser, "td:first-child") == [HOSTILE, "noise"]
    assert all(text.startswith("number: mean") for text in texts(browser, "td:last-child"))
    assert "</svg><script>alert(1)</script>" in texts(browser, "figcaption")[1]
    assert texts(browser, "img, script, link, iframe, .warning") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []

    curves = browser.execute_script(
        "return [...document.querySelectorAll('polyline')]"
        ".map(line => [...line.points].map(point => [point.x, point.y]))"
    )
    assert [len(curve) for curve in curves[:2]] == [summary["epochs"]] * 2
    x, y = (np.array(curves[2]) - curves[2][0]).T
    assert np.trapezoid(y / y[-1], x / x[-1]) == pytest.approx(summary["auc"], abs=0.005)
    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_only_a_column_that_gives_the_label_away_is_warned_of(browser, tmp_path, task):
    frame = table()
    frame["refund"] = 3 * frame.amount + 7
    amount = frame.pop("amount")
    frame["label"] = amount if task == "regress" else np.digitize(amount, [-1, 1])
    assert "column 'refund' alone" in train(tmp_path, frame, f"--task={task}", "--epochs=2").stderr
    browser.get((tmp_path / "run/report.html").as_uri())
    (warning,) = texts(browser, ".warning")
    assert "column 'refund'" in warning
    assert "training examples" in texts(browser, "figcaption")[-1]


def test_another_tools_report_is_kept(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/report.html").write_text("mine")
    flags = ["--label=amount", "--task=regress", "--epochs=1", "--overwrite"]
    assert "was not written by kvtrain" in train(tmp_path, table(), *flags).stderr
    assert (tmp_path / "run/report.html").read_text() == "mine"

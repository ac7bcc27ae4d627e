import json
import re
import urllib.request

from hosts import ROOT, Process, eventually, run


def scrape(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10) as response:
            return response.read().decode()
    except OSError:
        return ""


def await_traffic(port, name):
    pattern = rf'{name}_received_bytes_total{{role="server".*}} [1-9]'
    return eventually(lambda: re.search(pattern, text := scrape(port)) and text)


def test_metrics_pass_promtool_and_feed_the_dashboard(tmp_path, local_model):
    env = {"KVTRAIN_SCHEDULER": "127.0.0.1:9091"}
    with (
        Process("kvtrain", "scheduler", "-n", 1, "-s", 1, "--metrics-port=9100", env=env),
        Process("kvtrain", "server", "--metrics-port=9101", env=env),
        Process("counting_worker", 1, tmp_path / "gate", env=env),
    ):
        of_job = await_traffic(9100, "kvtrain_node")
        of_server = await_traffic(9101, "kvtrain_server")
        taken = run("kvtrain", "server", "--metrics-port=9100", env=env, check=False)
    assert "cannot serve metrics on 127.0.0.1:9100" in taken.stderr
    (model := tmp_path / "model.safetensors").write_bytes(local_model)
    with Process("kvtrain", "serve", "--job-dir", model, "--port=9103", "--metrics-port=9104"):
        eventually(lambda: 'kvtrain_serve_updates_total{outcome="applied"} 1' in scrape(9104))
        assert scrape(9103)
        of_serving = scrape(9104)
    for text in (of_job, of_server, of_serving):
        run("promtool", "check", "metrics", input=text)
    assert 'kvtrain_job_phase{phase="running"} 1' in of_job

    panels = json.loads((ROOT / "deploy/grafana/kvtrain.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    shown = set(re.findall(r"kvtrain_\w+", " ".join(queries).replace("_bucket", "")))
    assert shown == set(re.findall(r"# TYPE (kvtrain_\w+)", of_job + of_serving))
    rules = [
        {"record": f"panel{i}", "expr": query.replace("$__rate_interval", "1m")}
        for i, query in enumerate(queries)
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules")


def test_the_launcher_serves_the_jobs_metrics(tmp_path):
    flags = ("-n", 2, "--metrics-port=9102")
    with Process("kvtrain", "launch", *flags, "counting_worker", 1, tmp_path / "gate"):
        text = await_traffic(9102, "kvtrain_node")
    assert 'kvtrain_node_alive{role="worker",rank="1",host="head"} 1' in text

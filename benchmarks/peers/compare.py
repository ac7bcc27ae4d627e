"""Runs kvtrain and its peers in turns, and rewrites the figures of docs/performance.md."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import cases
import growth
import numpy as np
import report
import serving
from cases import Case
from hosts import DidNotRunError, make_slow_hosts
from jobs import BUILD, Result

RESULTS = BUILD / "bench.json"


def run_case(case: Case, repeats: int) -> Result:
    """Ends the program if kvtrain fails, or if a peer's result is not kvtrain's."""
    entries = [
        {"name": each.name, "target": each.target, "figures": {label: [] for label in each.runs}}
        for each in case.contenders
    ]
    for repeat in range(repeats):
        expected = None
        for contender, entry in zip(case.contenders, entries, strict=True):
            for label, run in contender.runs.items():
                try:
                    result = run(repeat)
                except DidNotRunError as error:
                    if expected is None:
                        raise
                    entry["error"] = str(error)
                    print(case.name, contender.name, label, "did not run:", error, flush=True)
                    continue
                check = np.array(result.pop("check"))
                expected = check if expected is None else expected
                difference = np.linalg.norm(check - expected) / np.linalg.norm(expected)
                print(
                    case.name,
                    contender.name,
                    label,
                    result,
                    f"differs by {difference:.1e}",
                    flush=True,
                )
                if not difference <= case.tolerance:
                    sys.exit(f"{case.name}: {contender.name} and kvtrain give different results")
                entry["figures"][label].append(result["figure"])
    return {"name": case.name, "work": case.work, "unit": case.unit, "contenders": entries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only these cases, or `growth`")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kvtrain-only", action="store_true", help="and write nothing")
    options = parser.parse_args()

    slow = make_slow_hosts(3)
    results = json.loads(RESULTS.read_text()) if options.names and RESULTS.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        every = cases.dense_cases(slow)
        every += [cases.model_steps_case(), cases.table_case(), cases.many_tables_case()]
        every += [*cases.training_cases(Path(folder)), cases.race_case(slow)]
        general = [case.name for case in every]
        pages = {
            "local-steps.md": [cases.gpt_race_case(slow)],
            "serving.md": serving.serving_cases(Path(folder)),
        }
        every += [case for own in pages.values() for case in own]
        known = [*(case.name for case in every), "growth"]
        if not set(options.names) <= set(known):
            parser.error(f"the names are {', '.join(known)}")
        for name in options.names or known:
            case = next((each for each in every if each.name == name), None)
            if case and options.kvtrain_only:
                run_case(dataclasses.replace(case, contenders=case.contenders[:1]), options.repeats)
                continue
            results[name] = run_case(case, options.repeats) if case else growth.measure()
            RESULTS.write_text(json.dumps(results))
    if options.kvtrain_only:
        return
    if {*general, "growth"} <= set(results):
        report.write([results[name] for name in general], results["growth"])
    for page, own in pages.items():
        if all(case.name in results for case in own):
            report.write_ratios(page, [results[case.name] for case in own])


if __name__ == "__main__":
    main()

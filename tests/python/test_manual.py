"""The manual's commands work as written, its links resolve, and its API reference is current."""

import csv
import json
import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from jobs import PROGRAM, ROOT, run
from markdown_it import MarkdownIt

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("tests/**/*.md")]


def parse(text):
    return MarkdownIt().enable("table").parse(text)


def without_numbers(line):
    return re.sub(r"\d+(\.\d+)?", "#", line).strip()


def follow(text, folder):
    """Does in `folder` what a reader of this Markdown would, and returns the last command's output.

    A `python` block is saved under the name in its first line, and an `sh` block is run. The lines
    of a `text` block must be in the output of the command before it, apart from their numbers.
    """
    path = [str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(PROGRAM).parent), *path])}
    output = ""
    for block in (token for token in parse(text) if token.type == "fence"):
        lines = block.content.splitlines()
        if block.info == "python":
            (folder / re.fullmatch(r"# (\w+\.py)", lines[0])[1]).write_text(block.content)
        elif block.info == "sh":
            output = run("sh", "-ec", block.content, cwd=folder, env=environment).stdout
        else:
            shown = set(map(without_numbers, lines)) - {"..."}
            assert shown <= set(map(without_numbers, output.splitlines())), output
    return output


def test_the_tutorial_gives_what_it_promises(tmp_path):
    follow((ROOT / "docs/tutorial.md").read_text(), tmp_path)

    alone, cluster, resumed = (
        json.loads((tmp_path / folder / "summary.json").read_text())
        for folder in ("run", "cluster", "resumed")
    )
    assert (alone["model"], alone["valid_examples"]) == ("dcn", 1000)
    assert alone["best_epoch"] < alone["epochs"]
    assert min(alone["accuracy"], cluster["accuracy"]) > 0.85
    assert (cluster["workers"], cluster["epochs"], resumed["epochs"]) == (2, 12, 12)
    assert cluster["bytes_saved"] > 2 * (cluster["bytes_pushed"] + cluster["bytes_pulled"])
    with (tmp_path / "predictions.csv").open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["yes", "no", "no"]


def test_the_readmes_examples_print_what_their_comments_say(tmp_path):
    sections = (ROOT / "README.md").read_text().split("\n## ")
    output = follow(next(each for each in sections if each.startswith("Examples")), tmp_path)

    assert re.findall(r"(\d+) rows", output) == ["100000"] * 2
    megabytes = [int(each) for each in re.findall(r"(\d+) MB sent", output)]
    assert megabytes == pytest.approx([30, 30], abs=5)


def anchors(page):
    """Those that GitHub gives the page's headings."""
    tokens = parse(page.read_text())
    titles = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def relative_links(page):
    inlines = [child for token in parse(page.read_text()) for child in token.children or []]
    links = [each.attrGet("href") or each.attrGet("src") for each in inlines]
    return [link for link in links if link and "://" not in link]


def test_every_relative_link_leads_to_a_file_and_a_heading():
    headings = {page.resolve(): anchors(page) for page in PAGES}
    broken = []
    for page in PAGES:
        for link in relative_links(page):
            file, _, anchor = link.partition("#")
            target = (page.parent / file if file else page).resolve()
            if not target.exists() or (anchor and anchor not in headings.get(target, ())):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in relative_links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - linked == set()


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/api_reference.py")))


def test_the_api_reference_is_current(reference):
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "run `make docs`"


def test_every_public_name_has_a_docstring(reference):
    objects = [each for members in reference.public_objects().values() for each in members]
    methods_and_properties = [
        member
        for each in objects
        if each.is_class
        for name, member in each.members.items()
        if not name.startswith("_") and (member.is_function or "property" in member.labels)
        # A framework calls these, and documents them.
        if not any(str(each.value) == "override" for each in getattr(member, "decorators", []))
    ]
    assert "kvtrain.KVStore.rank" in [each.path for each in methods_and_properties]
    assert [each.path for each in objects + methods_and_properties if not each.has_docstring] == []

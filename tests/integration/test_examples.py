"""The examples, and every block of Python in the README and the docs."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_script

pytestmark = pytest.mark.one_form

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S), 1
    )
}


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("selector_loop", "echoed: one\nechoed: two\nthe server hung up on an idle client\n"),
        ("rpc_client", "add: 5\nunknown: timed out after 2 s\n"),
        ("dask_fan_out", "one shard: 499500\ntotal: 31996000\ntotal: 31996000\n"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_example(name, output, tmp_path):
    if "dask" in name:
        pytest.importorskip("distributed")
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    assert subprocess.check_output(command, text=True, cwd=tmp_path) == output


@pytest.fixture
def display():
    pytest.importorskip("tkinter")
    if not shutil.which("Xvfb"):
        pytest.skip("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


# For a block that waits to be stopped. The signal is ignored until the block has its own handler.
KEEP_SENDING_SIGTERM = """
import signal, tickwell
signal.signal(signal.SIGTERM, lambda *_: None)
sender = tickwell.ScheduledExecutor()
sender.schedule_with_fixed_delay(0.05, signal.raise_signal, signal.SIGTERM)
"""


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_in_the_docs_prints_what_it_says(name, tmp_path, request):
    block = BLOCKS[name]
    for package in re.findall(r"^(?:import|from) (\w+)", block, re.M):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    env = os.environ | (request.getfixturevalue("display") if "tkinter" in block else {})
    if "wait_for_signal()" in block and "raise_signal" not in block:
        block = KEEP_SENDING_SIGTERM + block
    printed = run_script(block, cwd=tmp_path, env=env).stdout.splitlines()
    remaining = iter(printed)
    assert all(line in remaining for line in re.findall(r"# prints: (.*)", block)), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.+)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_a_section_find_its_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    assert [
        f"{file}#{anchor}"
        for file, anchor in links
        if anchor not in anchors(page.parent / (file or page.name))
    ] == []

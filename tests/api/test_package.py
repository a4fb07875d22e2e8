import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import tickwell

PACKAGE = Path(tickwell.__file__).parent


@pytest.mark.one_form
def test_the_types_say_what_users_need(tmp_path):
    pytest.importorskip("mypy")
    usage = Path(__file__).with_name("typed_usage.py")
    command = [sys.executable, "-m", "mypy", "--strict", usage]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout


def test_only_the_documented_names_are_public():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    modules = {"aio", "claims", "otel", "prometheus", "testing"}
    assert {name for name in dir(tickwell) if name[0] != "_"} - modules == set(tickwell.__all__)
    assert [name for name in tickwell.__all__ if name not in reference] == []
    assert all(getattr(tickwell, name) is not None for name in tickwell.__all__)
    assert {path.stem for path in PACKAGE.iterdir() if path.name[0] != "_"} == modules | {"py"}


@pytest.mark.one_form
def test_the_changelog_starts_with_this_version():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (.+)", changelog, re.MULTILINE)[0] == tickwell.__version__


@pytest.mark.one_form
def test_the_description_has_no_link_that_an_index_would_break():
    installed = list(PACKAGE.parent.glob("tickwell-*.dist-info"))
    if not installed:
        pytest.skip("tickwell is not installed from a wheel")
    description = metadata.PathDistribution(installed[0]).metadata["Description"]
    assert "`docs/reference.md`" in description
    assert re.findall(r"\]\((?!https?:|#).*", description) == []

import subprocess
import sys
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

"""The tutorial is the example package, and its reference covers the contract."""

import dataclasses
import re
from pathlib import Path

import pytest

import balancekit as bk
from balancekit.testing import checks

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "plugins" / "example"
PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["balancekit_gaussian.py", "pyproject.toml", "test_gaussian.py"])
def test_the_tutorial_quotes_each_file_whole(name):
    [quoted] = re.findall(rf"as `{re.escape(name)}`.*?```\w+\n(.*?)```", PAGE, re.DOTALL)
    assert quoted == (EXAMPLE / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("cls", [bk.Problem, bk.Solution, bk.Frontier, bk.Equations])
def test_the_reference_has_every_member(cls):
    section = PAGE.partition(f"### `bk.{cls.__name__}`")[2].partition("\n### ")[0]
    members = {*dir(cls), *(field.name for field in dataclasses.fields(cls))}
    listed = " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert {name for name in members if name[0] != "_"} == set(re.findall(r"`(\w+)", listed))


def test_the_reference_has_every_check():
    names = {name.partition("-")[0] for name in checks("entropy")}
    assert [name for name in names if f"| `{name}` |" not in PAGE] == []

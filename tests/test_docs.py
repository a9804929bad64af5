"""Every Python block of the README and the manual runs, in order, in one namespace a page."""

import re
import shutil
import sys
import textwrap
import types
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = {
    page.relative_to(ROOT).as_posix(): text
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(text := page.read_text(encoding="utf-8"))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    # Dataclasses and pickle look a page's classes up in their module.
    module = types.ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    try:
        for block in BLOCK.finditer(PAGES[page]):
            # Blank lines in front make a traceback point at the page's own line.
            code = "\n" * PAGES[page].count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
            exec(compile(code, ROOT / page, "exec"), vars(module))
    finally:
        plt.close("all")


def test_the_raw_rhc_file_becomes_a_report_in_ten_lines(shared, tmp_path, monkeypatch):
    """The tutorial's last example is fenced as `py`, since it needs a file."""
    [code] = re.findall(r"```py\n(.*?)```", PAGES["docs/tutorial.md"], re.DOTALL)
    assert len(code.splitlines()) <= 10
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared / "data" / "rhc.csv", tmp_path)
    exec(code, {})
    report = (tmp_path / "rhc.html").read_text(encoding="utf-8")
    assert "dth30 = Yes" in report
    assert "$11-$25k" in report

"""Runs the Python examples of the manual, and the benchmark at a small size."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PYTHON_DIRECTORY = Path(__file__).parents[1]
PAGE = (PYTHON_DIRECTORY.parent / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES: list[str] = re.findall(r"^```python\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


def test_manual_has_examples() -> None:
    assert EXAMPLES


@pytest.mark.parametrize("source", EXAMPLES, ids=range(len(EXAMPLES)))
def test_manual_example_runs(source: str, tmp_path: Path) -> None:
    (tmp_path / "example.py").write_text(source, encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_benchmark_runs(tmp_path: Path) -> None:
    script = PYTHON_DIRECTORY / "benchmarks/deduplicate.py"
    options = ["--keys=5000", "--batch-size=500", "--gets=500", f"--directory={tmp_path}"]
    output = subprocess.check_output([sys.executable, script, *options, "tamis"], text=True)
    assert "| tamis |" in output

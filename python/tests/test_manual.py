"""The manual's Python pages are true, and its code runs."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import callsheet
from callsheet import _left_out

ROOT = Path(__file__).parents[2]
TABLES = {
    "Client": _left_out.CLIENT,
    "LocalCluster": _left_out.CLUSTER,
    "Future": _left_out.FUTURE,
    "Top-level names": _left_out.PACKAGE,
    "Only in the stand-in": _left_out.ALIASES,
}


def listed(heading):
    section = (ROOT / "docs/coming-from-dask.md").read_text().partition(f"### {heading}\n")[2].partition("###")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE)
    return {name: advice[0].lower() + advice[1:] for names, advice in rows for name in re.findall(r"`(\w+)`", names)}


@pytest.mark.parametrize("heading", TABLES)
def test_the_page_lists_exactly_what_is_left_out(heading):
    assert listed(heading) == TABLES[heading]


def test_what_is_left_out_says_what_to_use(cluster, client):
    for owner, names in (
        (client, _left_out.CLIENT),
        (cluster, _left_out.CLUSTER),
        (client.submit(int), _left_out.FUTURE),
    ):
        for name, advice in names.items():
            assert not hasattr(owner, name)
            with pytest.raises(NotImplementedError, match=re.escape(f"{name}; {advice}")):
                getattr(owner, name)
    for name, advice in (_left_out.PACKAGE | _left_out.ALIASES).items():
        with pytest.raises(ImportError, match=re.escape(advice)):
            exec(f"from {callsheet.__name__} import {name}")


def run(script, directory):
    done = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True, timeout=50)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "python.md",
        "coming-from-dask.md",
        "dashboard.md",
        "dask-collections.md",
        "files.md",
        "groups.md",
        "records.md",
        "statistics.md",
        "tables.md",
        "topics.md",
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    # The stand-in must be a program's first import, so it starts a new one.
    for program in re.split(r"(?m)^(?=import callsheet\.as_distributed)", "\n".join(blocks)):
        (tmp_path / "page.py").write_text(program)
        run("page.py", tmp_path)


@pytest.mark.timeout(120)
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text().partition("## Start a cluster")[2]
    [job], commands, outputs = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "sh", "text")
    )
    (tmp_path / "job.py").write_text(job)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(
        ["bash", "-ec", "".join(commands)],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed = shell.communicate(timeout=110)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, printed
    assert re.findall(r"^total .*\n", printed, re.MULTILINE) == outputs
    assert re.search(r"(left|right) <- (left|right) +block", printed)
    assert "left has gone" in printed


def test_the_sweep_finds_the_best_settings(tmp_path):
    assert re.search(r"^Best of 40: rate=.* loss=0\.0000", run(ROOT / "examples/sweep.py", tmp_path), re.MULTILINE)


def test_the_users_own_model_learns(tmp_path):
    printed = run(ROOT / "examples/own_model.py", tmp_path)
    assert float(re.search(r"^Accuracy on new texts: ([\d.]+)", printed, re.MULTILINE)[1]) > 0.95

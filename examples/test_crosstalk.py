import subprocess
import sys


def test_calls_do_not_cross():
    run = subprocess.run(
        ["mcp-crosstalk", "run", "--rounds", "50", "--", sys.executable, "server.py"],
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stdout + run.stderr

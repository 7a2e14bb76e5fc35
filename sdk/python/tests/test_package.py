"""The built wheel, as a user gets it."""

import os
import subprocess
import sys
import venv

from cases import SDK


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_installs_and_runs_the_readme(harness, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", SDK / "python")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)
    assert list(tmp_path.glob("venv/lib/*/site-packages/onceward/py.typed"))

    examples = harness("/readme", path=str(SDK / "python/README.md"), language="python")
    environment = os.environ | {"ONCEWARD_TOKEN": harness("/cluster")["token"]}
    assert len(examples) >= 3
    for example in examples:
        assert run(python, "-c", example["code"], cwd=tmp_path, env=environment) == example["output"]

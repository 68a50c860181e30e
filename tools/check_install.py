"""Check that daskssl works where it is installed, and not only in its checkout.

    python tools/check_install.py

It installs a wheel of the working tree in a new virtual environment, with the extras that the
README names, and runs the README's examples in an empty folder. Then it does the same with the last
commit, from a git+file:// URL. To save time, the two share dependencies and compiled kernels.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from examples import read_examples

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
UV = [sys.executable, "-m", "uv", "--quiet"]


def run_readme(venv: Path, folder: Path) -> None:
    """Run the README's examples in a new `folder`, as a user who has activated `venv` would."""
    folder.mkdir()
    environment = dict(os.environ)
    environment.pop("PYTHONPATH", None)  # It could lead back to the checkout.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment["NUMBA_CACHE_DIR"] = str(venv / "kernels")
    interpreters = {"python": [venv / "bin/python", "-c"], "sh": ["bash", "-e", "-c"]}
    for example in read_examples(README):
        command = [*interpreters[example.language], example.code]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"{example.code}\nexited with {done.returncode}:\n{done.stderr}")
        example.check(done.stdout)


def main(folder: Path) -> None:
    extras = re.findall(r'pip install .*"\.(\[.*\])"', README.read_text("utf-8"))[0]
    venv = folder / "venv"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True)
    # This makes the wheel from a source archive, and so checks that archive too.
    subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    for name, url in (("wheel", wheel.as_uri()), ("git", f"git+{ROOT.as_uri()}")):
        install = ["pip", "install", "--python", venv, "--reinstall-package", "daskssl"]
        subprocess.run([*UV, *install, f"daskssl{extras} @ {url}"], check=True)
        run_readme(venv, folder / name)
        print(f"The README's examples run on an install from {url}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

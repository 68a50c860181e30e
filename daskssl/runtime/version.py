"""Tells apart two installations of daskssl, also where their version numbers are equal."""

import hashlib
import sys
from functools import cache
from pathlib import Path


@cache
def code_version() -> str:
    root, code = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py")):
        code.update((root / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"{sys.modules['daskssl'].__version__} ({code.hexdigest()[:8]})"

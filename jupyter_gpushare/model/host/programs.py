"""Command lines that run this very installation, whatever modules lie in the current folder."""

import sys
from pathlib import Path


def python_command(module: str, *arguments: str) -> list[str]:
    """Calls the `main` of one of our modules, and exits with what it returns."""
    packages = str(Path(__file__).parents[3])
    program = (
        f"import sys; sys.path[:] = [*filter(None, sys.path), {packages!a}]; "
        f"from {module} import main; sys.exit(main())"
    )
    return [sys.executable, "-c", program, *arguments]

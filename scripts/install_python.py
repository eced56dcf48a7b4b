"""Installs conda-forge's Python VERSION in DIRECTORY, and prints the interpreter's path.

`make` runs this with the system's python3 when that version is not installed.
"""

import asyncio
import sys
from pathlib import Path

import rattler


async def install_python(version: str, prefix: Path) -> None:
    # The ABI tag excludes the free-threaded build, for which several libraries have no wheels.
    specs = [f"python {version}.* *_cp{version.replace('.', '')}"]
    packages = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    version, prefix = sys.argv[1], Path(sys.argv[2])
    print(f"Installing Python {version} from conda-forge into {prefix}", file=sys.stderr)
    asyncio.run(install_python(version, prefix))
    print(prefix / "bin" / "python")

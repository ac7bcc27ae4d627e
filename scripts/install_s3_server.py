"""Installs SeaweedFS from conda-forge into a folder, for the tests of object storage."""

import asyncio
import os
import sys

import rattler


async def install(folder: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], ["seaweedfs=4.18"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, os.path.abspath(folder), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
    # rattler's threads can still be calling into Python, and crash if it shuts down under them.
    os._exit(0)

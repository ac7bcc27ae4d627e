"""Installs packages from conda-forge into a folder."""

import argparse
import asyncio
import os

import rattler


async def solve(specs: list[str]) -> list[rattler.RepoDataRecord]:
    virtual = rattler.VirtualPackage.detect()
    return await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)


async def install(folder: str, specs: list[str], bare: list[str]) -> None:
    packages = await solve(specs)
    if bare:
        names = {spec.split()[0] for spec in bare}
        packages += [found for found in await solve(bare) if found.name.normalized in names]
    await rattler.install(packages, os.path.abspath(folder), show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    parser.add_argument("--bare", nargs="+", default=[], help="without their dependencies")
    asyncio.run(install(**vars(parser.parse_args())))
    # rattler's threads can still be calling into Python, and crash if it shuts down under them.
    os._exit(0)

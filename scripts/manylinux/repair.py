"""Turns the wheels that build.sh compiled into manylinux_2_28 wheels.

auditwheel copies their libraries into them, but leaves libstdc++ and libgcc to the host, where they
may be as old as GCC 7's. The few functions that those lack go into a small library in the wheel, as
in Red Hat's toolsets. A whole second libstdc++ would not do, since C++ objects and exceptions pass
between kvtrain and Arrow, which uses the host's.
"""

import argparse
import functools
import json
import os
import re
import shutil
import struct
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection, GNUVerSymSection

HERE = Path(__file__).resolve().parent
FOLDER = HERE.parents[1] / "build/manylinux"
TOOLCHAIN = FOLDER / "toolchain"
HOST_RUNTIME = [FOLDER / "oldest/lib" / name for name in ("libstdc++.so.6", "libgcc_s.so.1")]
SUPPLEMENT = "libkvtrain_supplement.so"
HEADER_ONLY = {"cppzmq", "libboost-headers", "nlohmann_json"}
NOTICE = """This wheel holds code of the packages below, whose licences are beside this file.
libcsv is Debian's build and nanobind is PyPI's. The others are conda-forge's, whose recipes name
their sources.

"""
UNVERSIONED = 1
# The parts of libstdc++.a that are safe beside the host's. Others may hold what a process must have
# only one of, such as the locales or the error categories, so read one before adding it.
SAFE_MEMBERS = re.compile(
    r"eh_(call|ptr|terminate|term_handler|unex_handler)|floating_(from|to)_chars|fs_(dir|ops|path)"
    r"|functexcept|futex|memory_resource|snprintf_lite|(sstream|string)-inst"
)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


@functools.cache
def defined_versions(library: Path) -> dict[str, int]:
    """The hash of each by its name, the oldest first."""
    with library.open("rb") as file:
        section = ELFFile(file).get_section_by_name(".gnu.version_d")
        assert isinstance(section, GNUVerDefSection)
        hashes = {next(names).name: entry["vd_hash"] for entry, names in section.iter_versions()}
    del hashes[library.name]
    return hashes


def drop_new_versions(binary: Path) -> set[str]:
    """Stops it asking the host for versions that the oldest lacks. Returns their symbols."""
    offered = {library.name: defined_versions(library) for library in HOST_RUNTIME}
    data = bytearray(binary.read_bytes())
    with binary.open("rb") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r")
        symbols = elf.get_section_by_name(".gnu.version")
        if not isinstance(needs, GNUVerNeedSection) or not isinstance(symbols, GNUVerSymSection):
            return set()

        dropped = set()
        strings_at = elf.get_section(needs["sh_link"])["sh_offset"]
        need_at = needs["sh_offset"]
        for need, versions in needs.iter_versions():
            at = need_at + need["vn_aux"]
            for version in versions:
                if need.name in offered and version.name not in offered[need.name]:
                    dropped.add(version["vna_other"])
                    # The loader checks unused entries too, so this one now names the first version.
                    first, first_hash = next(iter(offered[need.name].items()))
                    assert len(first) <= len(version.name)
                    name_at = strings_at + version["vna_name"]
                    struct.pack_into(f"{len(version.name)}s", data, name_at, first.encode())
                    struct.pack_into("<I", data, at, first_hash)
                at += version["vna_next"]
            need_at += need["vn_next"]

        names = set()
        for index, symbol in enumerate(symbols.iter_symbols() if dropped else ()):
            if symbol["ndx"] in dropped:
                names.add(symbol.name)
                struct.pack_into("<H", data, symbols["sh_offset"] + 2 * index, UNVERSIONED)
    binary.write_bytes(data)
    return names


def link_supplement(symbols: set[str], folder: Path) -> None:
    """Takes the symbols from GCC's archives, and all that they need in turn from the host."""
    exports = folder / "exports"
    exports.write_text(f"{{ global: {'; '.join(sorted(symbols))}; local: *; }};")
    run(
        TOOLCHAIN / "bin/x86_64-conda-linux-gnu-g++",
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-s", "-nodefaultlibs", HERE / "supplement.cc"),
        *(f"-Wl,--require-defined={symbol}" for symbol in sorted(symbols)),
        f"-Wl,--version-script={exports},--no-undefined,--gc-sections,-soname={SUPPLEMENT}",
        *HOST_RUNTIME,
        *("-l:libstdc++.a", "-lgcc", "-lpthread", "-lm", "-lc"),
        *(f"-Wl,-Map={folder}/map", "-o", folder / SUPPLEMENT),
    )
    members = set(re.findall(r"libstdc\+\+\.a\((.*?)\.o\)", (folder / "map").read_text()))
    if unknown := sorted(name for name in members if not SAFE_MEMBERS.fullmatch(name)):
        raise SystemExit(f"kvtrain now needs parts of libstdc++ outside SAFE_MEMBERS: {unknown}")
    forget_toolchain(folder / SUPPLEMENT)


def forget_toolchain(binary: Path) -> None:
    """OpenSSL and Kerberos would read settings from its path, which on another host is anyone's."""
    path = os.fsencode(TOOLCHAIN)
    binary.write_bytes(binary.read_bytes().replace(path, b"/dev/null".ljust(len(path), b"/")))


def add_licences(root: Path) -> None:
    (metadata,) = root.glob("*.dist-info")
    licences = metadata / "licenses"
    # auditwheel has put a hash of 8 digits, and a hyphen, before each name's first dot.
    carried = {file.name.split(".")[0][:-9] for file in root.glob("kvtrain.libs/*")}
    index = []
    for record in sorted(TOOLCHAIN.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        name = package["name"]
        files = [Path(file) for file in package["files"]]
        libraries = {file.name.split(".")[0] for file in files if file.parent == Path("lib")}
        if name in HEADER_ONLY or libraries & carried:
            index.append(f"{name} {package['version']}: {package['license']}\n")
            # GCC's packages have no such folder, and share the texts below.
            if "GCC-exception" not in package["license"]:
                texts = Path(package["extracted_package_dir"], "info/licenses")
                shutil.copytree(texts, licences / name)

    (nanobind,) = Path(sysconfig.get_path("purelib")).glob("nanobind-*.dist-info/**/LICENSE")
    common = Path("/usr/share/common-licenses")
    exception = TOOLCHAIN / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION"
    libcsv = Path("/usr/share/doc/libcsv3/copyright")
    for name, terms, others in (
        ("gcc", "GPL-3.0-only WITH GCC-exception-3.1", [common / "GPL-3", exception]),
        ("libcsv", "LGPL-2.1-or-later", [common / "LGPL-2.1", libcsv]),
        ("libquadmath", "LGPL-2.1-or-later", [common / "LGPL-2.1"]),
        ("nanobind", "BSD-3-Clause", [nanobind]),
    ):
        index.append(f"{name}: {terms}\n")
        (licences / name).mkdir()
        for text in others:
            shutil.copy(text, licences / name)
    (licences / "THIRD-PARTY.txt").write_text(NOTICE + "".join(sorted(index)))


def repair(wheel: Path, options: list[str], scratch: Path) -> None:
    os.environ["AUDITWHEEL_LD_LIBRARY_PATH"] = f"{scratch}:{TOOLCHAIN}/lib"
    auditwheel = ("auditwheel", "repair", *options)
    run(*auditwheel, "--no-update-tags", "--strip", "-z", "0", "--wheel-dir", scratch, wheel)

    editing = InWheel(scratch / wheel.name, scratch / wheel.name)
    editing.zip_compression_level = 0
    with editing as root:
        symbols = set()
        for binary in [*root.rglob("*.so*"), root / "kvtrain/bin/kvtrain"]:
            forget_toolchain(binary)
            if new := drop_new_versions(binary):
                symbols |= new
                run("patchelf", "--add-needed", SUPPLEMENT, binary)
        link_supplement(symbols, scratch)
        add_licences(root)

    # This pass copies the supplement in, and fails if anything is still too new.
    run(*auditwheel, "--plat", "manylinux_2_28_x86_64", "--only-plat", scratch / wheel.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--exclude", action="append", default=[], help="as for auditwheel")
    parser.add_argument("--wheel-dir", required=True)
    arguments = parser.parse_args()
    options = [f"--wheel-dir={arguments.wheel_dir}"]
    options += [f"--exclude={pattern}" for pattern in arguments.exclude]
    for wheel in arguments.wheels:
        with tempfile.TemporaryDirectory() as scratch:
            repair(wheel, options, Path(scratch))

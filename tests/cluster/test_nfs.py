"""Linux's own NFS client and server, in an emulated machine with no network card."""

import platform
import re
import shutil
from pathlib import Path

import pytest
from hosts import ROOT, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest is x86-64")

GUEST = ROOT / "build/cluster/guest"
# Each comes after those that it needs.
MODULES = "sunrpc grace lockd nfs_acl auth_rpcgss nfsd netfs fscache nfs dns_resolver nfsv4"
ON = """#!/bin/sh
exec unshare -m sh -c 'mount --bind /$0 /shared && exec "$@"' "$@"
"""
SSH = """#!/bin/sh
for command; do :; done
exec on b sh -c "$command"
"""
CASES = [
    # This shows that the clients' caches are in force.
    "a_new_file_is_unseen",
    "status_finds_the_scheduler",
    "a_second_job_is_refused",
    "a_server_saves_in_a_new_folder",
    "a_replaced_file_is_read_whole",
    "an_agent_sees_the_job_folder",
]


def make_initramfs(root):
    def add(path, text=None, source=None):
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text) if text else shutil.copy(source or path, target)
        target.chmod(0o755)

    add("/bin/kvtrain", source="/run/bin/kvtrain")
    for library in re.findall(r"(/\S+) \(0x", run("ldd", "/run/bin/kvtrain").stdout):
        add(library)
    (busybox,) = GUEST.glob("**/bin/busybox")
    add("/bin/busybox", source=busybox)
    for applet in set(run(busybox, "--list").stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    for number, name in enumerate(MODULES.split()):
        (module,) = GUEST.glob(f"**/{name}.ko*")
        add(f"/modules/{number:02}-{module.name}", source=module)
    add("/init", source=Path(__file__).with_name("nfs_init.sh"))
    add("/cases.sh", source=Path(__file__).with_name("nfs_cases.sh"))
    for path, text in (("/bin/on", ON), ("/bin/ssh", SSH), ("/cases", "\n".join([*CASES, ""]))):
        add(path, text)
    (root / "proc").mkdir()
    archive = root.with_suffix(".cpio")
    run(busybox, "cpio", "-oH", "newc", "-F", archive, input=run("find", cwd=root).stdout, cwd=root)
    shutil.rmtree(root)
    return archive


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    archive = make_initramfs(tmp_path_factory.mktemp("nfs") / "root")
    (kernel,) = GUEST.glob("boot/vmlinuz-*")
    machine = ("-accel", "tcg", "-cpu", "Nehalem", "-m", "1G", "-nodefaults", "-no-reboot")
    boot = ("-kernel", kernel, "-initrd", archive, "-append", "console=ttyS0 quiet panic=-1")
    serial = ("-display", "none", "-serial", "stdio")
    output = run("qemu-system-x86_64", *machine, *boot, *serial, input="", timeout=400).stdout
    archive.unlink()
    return output


@pytest.mark.parametrize("case", CASES)
def test_over_nfs(console, case):
    assert f"{case} ended with 0\n" in console, console

"""Containers of namespaces and a chroot, which need no runtime and no control groups."""

import shlex
from pathlib import Path

DEVICES = ("null", "zero", "random", "urandom")
MAKE_FILE = 'test -e "$0" || touch "$0"'


def bind(source, destination, writable=False):
    return ("--bind", "--rw" if writable else "--read-only", source, destination)


def tmpfs(destination):
    return ("--types=tmpfs", "tmpfs", destination)


def container(root, command, env, user, mounts=(), cwd="/tmp"):
    """Returns the command that runs one, on the network of whoever calls it.

    As in the chart's pods, its root is read-only, and it has no capabilities and can gain none.
    """
    mounts = [
        ("--types=proc", "proc", "/proc"),
        bind("/sys", "/sys"),
        tmpfs("/dev"),
        tmpfs("/dev/shm"),
        *(bind(f"/dev/{name}", f"/dev/{name}", writable=True) for name in DEVICES),
        bind("/etc/hosts", "/etc/hosts"),
        *mounts,
    ]
    steps = [("mount", "--bind", root, root)]
    for *options, source, destination in mounts:
        target = Path(f"{root}{destination}")
        if "--bind" in options and not Path(source).is_dir():
            steps += [("mkdir", "-p", target.parent), ("sh", "-c", MAKE_FILE, target)]
        steps.append(("mount", "--mkdir", *options, source, target))
    steps.append(("mount", "-o", "remount,bind,ro", root))
    steps.append(
        (
            *("exec", "env", "-i", *(f"{name}={value}" for name, value in env.items())),
            *("/usr/bin/setpriv", "--no-new-privs", "/usr/bin/unshare", f"--root={root}"),
            *(f"--wd={cwd}", f"--setuid={user[0]}", f"--setgid={user[1]}", *command),
        )
    )
    lines = [shlex.join(map(str, step)) for step in steps]
    namespaces = ("--mount", "--pid", "--ipc", "--fork", "--kill-child")
    return ("unshare", *namespaces, "sh", "-ec", "\n".join(lines))

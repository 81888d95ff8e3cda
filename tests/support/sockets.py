"""Every address that a command and all its children bind, connect or send to, as strace sees them."""

import re
import shutil
import subprocess

import pytest

from cluster.local import cad_command

CALLS = "bind,connect,sendto,sendmsg,sendmmsg"
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def traced_addresses(trace, *words):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    strace = ["strace", "--seccomp-bpf", "-f", "-qq", "-s0", "-e", f"trace={CALLS}", "-o", trace]
    subprocess.run([*strace, *cad_command(list(map(str, words)))], check=True)
    return set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))

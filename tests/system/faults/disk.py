"""A small disk: a tmpfs in a mount namespace of its own, which goes with the process that holds it."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def small_disk(site, size):
    """Puts the site's data folder on it, and gives that folder as it is seen from outside."""
    site.data.mkdir()
    is_root = os.geteuid() == 0
    script = f'mount -t tmpfs -o size={size},mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", *([] if is_root else ["--map-root-user"]), "sh", "-c", script, site.data]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            raise RuntimeError("A tmpfs cannot be mounted. Allow unprivileged user namespaces, or run as root.")
        user = [] if is_root else ["--user", "--preserve-credentials"]
        site.prefix = ["nsenter", f"--target={holder.pid}", "--mount", *user, "env", f"--chdir={site.folder}"]
        yield Path(f"/proc/{holder.pid}/root{site.data}")


def fill(folder):
    """Takes the disk's free space, as another program might."""
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:  # the agent may take the last of it
        while spare := shutil.disk_usage(folder).free:
            filler.write(bytes(min(spare, 2**20)))


def free(folder):
    (folder / "filler").unlink()

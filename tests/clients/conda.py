"""Installs the editors, which npm does not have, from conda-forge into `.clients/`."""

import os
import subprocess
import tempfile

from tests.support.world import PROJECT

VERSIONS = {"code-server": "4.114.0", "zed": "0.226.4"}


def prefix_of(package):
    return (PROJECT / ".clients").resolve() / package


def install(package):
    """Return the folder that holds the package. A package that cannot be installed fails its tests."""
    import fcntl

    prefix, version = prefix_of(package), VERSIONS[package]
    prefix.parent.mkdir(exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:  # tests run in several processes
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(prefix.glob(f"conda-meta/{package}-{version}-*.json")):
            # On the prefix's disk, so that files are linked out of the download cache and not copied.
            with tempfile.TemporaryDirectory(dir=prefix.parent) as home:
                options = ["--yes", "--quiet", "--root-prefix", home, "--prefix", prefix]
                command = [
                    "micromamba",
                    "create",
                    *options,
                    "--channel",
                    "conda-forge",
                    f"{package}={version}",
                ]
                subprocess.run(command, check=True, env=os.environ | {"HOME": home})
    return prefix

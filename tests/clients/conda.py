"""Installs the editors, which npm does not have, from conda-forge into `.clients/`."""

import os
import subprocess
import tempfile
from functools import cache

from tests.clients.sandbox import INSTALLED, NEWEST, install_lock

VERSIONS = {"code-server": "4.114.0", "zed": "0.226.4"}


def prefix_of(package):
    return INSTALLED.resolve() / package


def version_of(package):
    records = prefix_of(package).glob(f"conda-meta/{package}-[0-9]*.json")
    return next((record.name.split("-")[-2] for record in records), None)


@cache
def install(package):
    """Return the folder that holds the package. A package that cannot be installed fails its tests."""
    prefix = prefix_of(package)
    with install_lock(package):
        if NEWEST or version_of(package) != VERSIONS[package]:
            wanted = package if NEWEST else f"{package}={VERSIONS[package]}"
            # On the prefix's disk, so that files are linked out of the download cache and not copied.
            with tempfile.TemporaryDirectory(dir=prefix.parent) as home:
                options = ["--yes", "--quiet", "--root-prefix", home, "--prefix", prefix]
                command = ["micromamba", "create", *options, "--channel", "conda-forge", wanted]
                subprocess.run(command, check=True, env=os.environ | {"HOME": home})
    return prefix

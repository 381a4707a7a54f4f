"""Packs the extension's sources as a `.vsix`, which is a zip file. It needs no Node."""

import io
import json
import os
import sys
import zipfile
from pathlib import Path

import backup_tool
from backup_tool.engine.context import Context
from backup_tool.engine.schedule.schedule import implied_repo
from backup_tool.engine.schedule.variables import folder_variables
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import own_home

_SHIPPED = ("README.md", "media/*", "src/*.js")
_CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="{name}" Version="{version}" Publisher="{publisher}"/>
    <DisplayName>{displayName}</DisplayName>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets><Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json"/></Assets>
</PackageManifest>
"""


def pack(context: Context) -> bytes:
    """Return a `.vsix` that has this chatbak's version, and starts it with this run's paths."""
    sources, content = _sources(), io.BytesIO()
    manifest = json.loads((sources / "package.json").read_bytes())
    manifest["version"] = ".".join(backup_tool.__version__.split(".")[:3])
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", _CONTENT_TYPES)
        archive.writestr("extension.vsixmanifest", _MANIFEST.format_map(manifest))
        archive.writestr("extension/package.json", json.dumps(manifest, indent=2))
        archive.writestr("extension/launch.json", json.dumps(_launch(context), indent=2))
        for path in sorted(path for pattern in _SHIPPED for path in sources.glob(pattern)):
            archive.writestr(f"extension/{path.relative_to(sources).as_posix()}", path.read_bytes())
    return content.getvalue()


def _sources() -> Path:
    """Return the folder of the sources, which a wheel has inside the package, and a checkout beside it."""
    package = Path(backup_tool.__file__).parent
    return package / "extension" if (package / "extension").is_dir() else package.parent / "extension"


def _launch(context: Context) -> Json:
    """Say how to start this chatbak, since an editor has neither the shell's PATH nor its variables."""
    machine = context.machine
    # A repository that the configuration or the schedule implies must follow a change of those.
    is_implied = context.repo_path == implied_repo(context.config, context.schedule_path)
    own = {
        "CHATBAK_CONFIG": str(context.config_path),
        "CHATBAK_REPO": None if is_implied else str(context.repo_path),
        "CHATBAK_HOME": str(machine.home) if machine.any_layout else None,
    }
    return {
        "user": str(own_home()),
        "command": [sys.executable, "-P", "-m", "backup_tool"],
        "path": os.environ.get("PATH", ""),
        "variables": folder_variables(machine) | own,
    }

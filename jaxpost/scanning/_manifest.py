"""The file that says which scan a folder holds."""

import dataclasses
import json
from pathlib import Path

import jax

from jaxpost.families import UnknownKindError
from jaxpost.files import Table, as_json
from jaxpost.scanning._functions import difference_between, difference_in_format_1
from jaxpost.scanning._job import FORMAT_VERSION, Job, digest_of
from jaxpost.scanning._layout import Layout
from jaxpost.scanning._spec import Spec

MANIFEST = "_manifest.json"


def manifest_bytes(job: Job) -> bytes:
    # JAX's version is outside the digest, since shards may differ in it. It serves only messages.
    notes = {"jax": jax.__version__} if job.functions or job.family else {}
    return f"{as_json(job.manifest() | {'digest': job.digest} | notes)}\n".encode()


def _read(folder: Path) -> tuple[Job, Table]:
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} holds no scan: there is no {path}")
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format_version"]
        if version in (1, FORMAT_VERSION):
            shared, block, blocks = (manifest["layout"][key] for key in Layout._fields)
            spec = Spec.of(manifest["spec"], manifest["functions"])
            layout = Layout(shared, tuple(block), blocks)
            job = Job(spec, layout, {}, manifest.get("family"), manifest.get("first_digest"))
            if digest_of(job.manifest() | {"format_version": version}) != manifest["digest"]:
                raise ValueError("it does not match its digest")
            if version == 1:
                job = dataclasses.replace(job, first_digest=manifest["digest"])
            return job, manifest
    except UnknownKindError as error:
        raise UnknownKindError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    raise ValueError(
        f"{path} has format {version}, but this jaxpost reads only 1 to {FORMAT_VERSION}"
    )


def stored_job(folder: Path) -> Job:
    """The job that a folder's manifest describes, without any user's functions."""
    return _read(folder)[0]


def _difference(stored: Table, given: Table) -> str:
    for key in {**stored, **given}:
        old, new = stored.get(key), given.get(key)
        if json.dumps(old) != json.dumps(new):
            if key == "axes" and old and new and list(old) == list(new):
                return f"axis {_difference(old, new)}"
            return f"{key} is {json.dumps(old):.200} there, and {json.dumps(new):.200} here"
    return ""


def resumed(job: Job, folder: Path) -> Job:
    """The job as the folder cuts it up, if the folder is new or holds the same scan."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, but a scan needs a folder")
    # Listed first, because another run may be making the manifest, which precedes its chunks.
    is_used = folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir())
    if not (folder / MANIFEST).exists():
        if is_used:
            raise ValueError(f"{folder} holds other files and no scan; choose an empty folder")
        return job
    stored, manifest = _read(folder)
    old, new = ({**j.spec.describe(), "functions": [*j.spec.functions]} for j in (stored, job))
    if difference := _difference(old, new):
        raise ValueError(f"{folder} holds a different scan, and is left as it is: {difference}")
    if job.family and (
        reason := difference_between(stored.family or {}, job.family, manifest.get("jax"))
    ):
        raise ValueError(
            f"{folder} may hold a different scan, and is left as it is: the family "
            f"{job.spec.family_class.kind} is not known to be the stored one, because {reason}"
        )
    for name, column in stored.spec.functions.items():
        if manifest["format_version"] == 1:
            reason = difference_in_format_1(column, job.functions[name], job.spec.n_max)
        else:
            reason = difference_between(column, job.spec.functions[name], manifest.get("jax"))
        if reason:
            raise ValueError(
                f"{folder} may hold a different scan, and is left as it is: {name!r} in functions "
                f"is not known to be the stored column, because {reason}"
            )
    return dataclasses.replace(job, layout=stored.layout, first_digest=stored.first_digest)

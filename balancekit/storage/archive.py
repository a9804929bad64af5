"""The saved file: a zip archive of one JSON document and its arrays, sealed by a checksum."""

import hashlib
import io
import json
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from balancekit.storage.codec import decode, encode
from balancekit.support.errors import BalanceError
from balancekit.support.files import require_folder, write_atomically

FORMAT = 1
"""Raise it with any change that an earlier release would misread, and keep reading the old ones."""

_DOCUMENT = "balancekit.json"
_FIRST_NAME = 30  # where a zip archive has the name of its first member
_SEAL = 64  # the archive's comment, which ends the file: the SHA-256 of all before it, in hex
_PICKLE = b"\x80"


def write_archive(path: Path, content: dict[str, Any]) -> None:
    """An earlier saved fit is replaced, but no other file is."""
    require_folder(path)
    if path.exists() and (path.is_dir() or (path.stat().st_size and not _is_ours(path))):
        raise BalanceError(
            f"'{path}' exists and is not a saved fit, so it was left as it is. Choose another name."
        )
    arrays: list[Any] = []
    document = {"format_version": FORMAT, "release": metadata.version("balancekit")}
    document["fit"] = encode(content, arrays)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = bytes(_SEAL)
    body = buffer.getvalue()[:-_SEAL]
    write_atomically(path, body + _checksum(body))


def read_archive(path: Path) -> dict[str, Any]:
    if not _is_ours(path):
        with path.open("rb") as file:
            pickled = file.read(1) == _PICKLE
        advice = " It is a pickle: if release 0.1.0 made it, open it with bk.migrate()." * pickled
        raise BalanceError(f"'{path}' is not a file that Weights.save() wrote.{advice}")
    sealed = path.read_bytes()
    try:
        archive = zipfile.ZipFile(io.BytesIO(sealed))
        document = json.loads(archive.read(_DOCUMENT))
        if (version := document["format_version"]) > FORMAT:
            raise BalanceError(
                f"'{path}' was saved by a newer balancekit, {document['release']}, in version "
                f"{version} of the format. This one reads up to {FORMAT}: upgrade it."
            )
        if _checksum(sealed[:-_SEAL]) != sealed[-_SEAL:]:
            raise _damaged(path)

        def array(number: int) -> Any:
            return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)

        return dict(decode(document["fit"], array))
    except BalanceError:
        raise
    except Exception as error:  # zipfile, json and numpy each have their own ways to fail
        raise _damaged(path) from error


def _damaged(path: Path) -> BalanceError:
    return BalanceError(
        f"'{path}' is damaged: it was truncated or altered after it was saved. Use another copy, "
        "or balance again."
    )


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_FIRST_NAME + len(_DOCUMENT)).endswith(_DOCUMENT.encode())


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()

"""A checkpoint in several files, with a JSON index that says which holds each tensor."""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePath
from typing import BinaryIO

from .contents import Contents, Entry, listed

OpenShard = Callable[[Path], contextlib.AbstractContextManager[Contents]]


def open_index(file: BinaryIO, path: Path, open_shard: OpenShard) -> Contents:
    def read(names: Sequence[str]) -> dict[str, Entry]:
        wanted = collections.defaultdict(list)
        for name in names:
            wanted[shard_of[name]].append(name)
        folder = _folder(path, wanted)
        for shard in wanted:  # before gigabytes are read
            if not (folder / shard).exists():
                reason = f"{path} names a shard that is missing"
                raise FileNotFoundError(errno.ENOENT, reason, str(folder / shard))
        found: dict[str, Entry] = {}
        for shard, own in sorted(wanted.items()):
            with open_shard(folder / shard) as contents:
                if absent := sorted({*own} - {*contents.names}):
                    raise ValueError(
                        f"{path} places {listed(absent)} in {shard}, which has no such tensor; "
                        "the two may be of different revisions"
                    )
                unlisted = [name for name in contents.names if name not in shard_of]
                if unlisted and len(names) == len(shard_of):
                    message = f"{path} leaves out {listed(unlisted)}, which {shard} holds"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                found |= contents.read(own)
        return {name: found[name] for name in names}

    shard_of = _weight_map(file, path)
    return Contents(sorted(shard_of), read)


def _weight_map(file: BinaryIO, path: Path) -> dict[str, str]:
    try:
        index = json.load(file)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a whole JSON file: {error}") from None
    shard_of = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shard_of, dict):
        raise ValueError(f'{path} is not the index of a checkpoint: it has no "weight_map" object')
    for name, shard in shard_of.items():
        if not isinstance(shard, str) or os.path.isabs(shard) or ".." in PurePath(shard).parts:
            raise ValueError(f"{path} places {name} in {shard!r}, which is no file in its folder")
    return shard_of


def _folder(index: Path, shards: Collection[str]) -> Path:
    """Where the shards are: beside the index, or else beside what it links to."""
    place = index
    while not any(os.path.lexists(place.parent / shard) for shard in shards):
        if not place.is_symlink():
            return _snapshot(place.resolve(), shards) or index.parent
        place = place.parent / place.readlink()
    return place.parent


def _snapshot(blob: Path, shards: Collection[str]) -> Path | None:
    """A Hugging Face cache keeps files in blobs/, and their names as links in snapshots/."""
    if blob.parent.name != "blobs":
        return None
    links = sorted(blob.parent.with_name("snapshots").glob("**/*.json"))
    folders = [link.parent for link in links if link.resolve() == blob]
    # An index stays the same when a model is trained further, so revisions may share it.
    if len({tuple((folder / shard).resolve() for shard in shards) for folder in folders}) > 1:
        raise ValueError(
            f"{blob} is the index of several revisions with different shards; load it by its "
            f"name in one of {listed([*map(str, folders)])}"
        )
    return folders[0] if folders else None

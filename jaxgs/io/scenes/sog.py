"""Reads PlayCanvas's SOG. A plain scene has one part. A streamed one has many, at several levels of detail."""

import collections
import posixpath
from pathlib import Path
from typing import Any

from jaxgs.io.scenes import comments, json_values, packing, sog_files, sog_textures
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.json_values import member, members, whole
from jaxgs.io.scenes.sog_textures import Source


def read(path: Path, notes: list[str]) -> Contents:
    with sog_files.opened(path) as (meta, fetch):
        parts = _streamed_parts(meta, fetch, notes) if "lodLevels" in meta else [Source(meta, fetch)]
        scene = packing.joined([sog_textures.read(part, notes) for part in parts])
    texts = [text for each in [*(part.meta for part in parts), meta] for text in _comments(each, notes)]
    return comments.decode(scene, texts, notes)


def _comments(meta: dict[str, Any], notes: list[str]) -> list[str]:
    """The comments of a `meta.json` or an index, and those that stand for its keys. Other keys get a note."""
    texts = members(meta, "comments", str)
    model = meta.get("model", "default")
    if meta.get("antialias") is True or model == "antialiased":
        texts.append(comments.ANTIALIASED)
    if model == "2dgs":
        texts.append(comments.PRIMITIVES["surfel"])
    elif model not in ("default", "antialiased"):
        notes.append(f"ignored its unknown model {model!r:.40}")
    if meta.get("blind"):
        notes.append("ignored its blind data, which are further properties of each Gaussian")
    if "extras" in meta:
        notes.append("ignored its extras")
    return texts


def _streamed_parts(index: dict[str, Any], fetch: sog_files.Fetch, notes: list[str]) -> list[Source]:
    """The finest level, followed by the environment, which viewers show at every level."""
    if index.get("version", 1) != 1:
        raise ValueError(f"unknown version {index['version']!r:.40} of streamed SOG: jaxgs reads 1")
    counts = _finest_parts(index)
    environment = [name] if (name := member(index, "environment", str)) else []
    sources = {}
    for name in [*counts, *environment]:
        meta = json_values.parse(fetch(name, sog_files.MAX_META_BYTES), repr(name))
        source = sources[name] = Source(meta, sog_files.within(posixpath.dirname(name), fetch))
        if source.count != counts.get(name, source.count):
            raise ValueError(f"{name!r} holds {source.count:,} Gaussians, but the index promises {counts[name]:,}")
    packing.check_count(sum(source.count for source in sources.values()))
    if (levels := whole(index["lodLevels"], "lodLevels")) > 1:
        notes.append(f"read only the finest of its {levels} levels of detail")
    return list(sources.values())


def _finest_parts(index: dict[str, Any]) -> dict[str, int]:
    """The name of each part of level 0, and the number of Gaussians that the tree takes from it."""
    names = members(index, "filenames", str)
    pending = [member(index, "tree", dict)]
    counts: dict[int, int] = collections.defaultdict(int)
    while pending:
        node = pending.pop()
        pending += members(node, "children", dict)
        if rows := member(member(node, "lods", dict), "0", dict):
            counts[whole(rows.get("file"), "a part's file")] += whole(rows.get("count"), "a part's count")
    if not counts:
        raise ValueError("the index of this streamed SOG has no parts at level 0")
    if max(counts) >= len(names):
        raise ValueError(f"the index of this streamed SOG points past its {len(names)} filenames")
    return {names[number]: counts[number] for number in sorted(counts)}

"""A LeRobot dataset's statistics, and the distances that its depth codes stand for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clippipes.sources.lerobot.meta import Meta, as_lerobot_wrote, read_json, read_json_lines
from clippipes.storage import urls
from clippipes.storage.store import Storage

Statistics = dict[str, dict[str, NDArray[Any]]]

_LAST_CODE = 4095


def read_statistics(storage: Storage, meta: Meta) -> Statistics:
    """v2.1 has them only for each episode. Those of depth are in millimetres, as depth is delivered."""
    is_whole = meta.info["codebase_version"] != "v2.1"
    with as_lerobot_wrote(
        url := urls.join(meta.root, "meta/" + ("stats.json" if is_whole else "episodes_stats.jsonl"))
    ):
        parts = (
            [read_json(storage, url)] if is_whole else [row["stats"] for row in read_json_lines(storage, url)]
        )
        stats = merged([{key: _arrays(own) for key, own in part.items()} for part in parts])
    for key in stats.keys() & filter(meta.is_depth, meta.cameras):
        if meta.features[key]["info"].get("depth_unit") == "m":
            stats[key] = {name: v if name == "count" else v * 1000 for name, v in stats[key].items()}
    return stats


def _arrays(values: dict[str, Any]) -> dict[str, NDArray[Any]]:
    return {name: np.array(own, np.int64 if name == "count" else np.float64) for name, own in values.items()}


def merged(parts: Sequence[Statistics]) -> Statistics:
    """Those of all the parts' steps together, for the features that all have."""
    if len(parts) == 1:
        return parts[0]
    return {key: _merged([part[key] for part in parts]) for key in parts[0] if all(key in p for p in parts)}


def _merged(parts: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """Quantiles cannot be merged exactly. Each is the weighted mean of the parts'."""
    each = {name: np.stack([p[name] for p in parts]) for name in parts[0] if all(name in p for p in parts)}
    counts = each["count"].ravel()
    means = {name: np.average(values, 0, counts) for name, values in each.items() if name != "count"}
    variance = np.average(each["std"] ** 2 + (each["mean"] - means["mean"]) ** 2, 0, counts)
    exact = {"min": each["min"].min(0), "max": each["max"].max(0), "count": each["count"].sum(0)}
    return means | exact | {"std": np.sqrt(variance)}


def millimetres(meta: Meta, camera: str) -> torch.Tensor:
    """The depth that each stored value stands for. Images hold millimetres as they are."""
    if camera not in meta.videos:
        return torch.arange(1 << 16, dtype=torch.float32)
    with as_lerobot_wrote(urls.join(meta.root, "meta/info.json")):
        info = meta.features[camera]["info"]
        low, high, shift = (float(info[f"video.{name}"]) for name in ("depth_min", "depth_max", "shift"))
        is_log = info["video.use_log"]
        low, high = (math.log(low + shift), math.log(high + shift)) if is_log else (low, high)
    # In float32, so that values round to the same millimetres as LeRobot's.
    steps = torch.arange(_LAST_CODE + 1, dtype=torch.float32) * ((high - low) / _LAST_CODE) + low
    return ((steps.exp() - shift if is_log else steps) * 1000).round()

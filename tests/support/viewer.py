"""Reads a log the way ZCode's own viewer does."""

import json

from rolloutd.agents.zcode.dialect import LANES


def without_markers(value):
    if isinstance(value, dict):
        return {k: without_markers(v) for k, v in value.items() if k not in ("cache_control", "cacheControl")}
    return [without_markers(each) for each in value] if isinstance(value, list) else value


def view(data, lane=LANES[0]):
    """Each request's messages, by request id."""
    records = []
    for line in data.split(b"\n"):
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    records.sort(key=lambda record: (record["startedAt"], record["requestId"]))
    shown, previous = {}, []
    for record in records:
        request = record["request"]
        messages = (request if lane is LANES[0] else request["body"]).get("messages", [])
        if request.get(lane.kind_key) == "delta":
            messages = previous[: request[lane.offset_key]] + messages
        shown[record["requestId"]] = previous = without_markers(messages)
    return shown

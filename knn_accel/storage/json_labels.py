"""Labels that are Python objects, as JSON. Those that JSON lacks become {type: [fields]}."""

import datetime
import decimal
import importlib
import uuid
import zoneinfo
from typing import Any

import numpy as np


def _zone(moment: Any) -> str | None:
    """The name of a moment's time zone, if it has one. Its offset is in its ISO form."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def encode(label: Any) -> Any:
    if isinstance(label, np.generic):
        label = label.item()
    name = type(label).__name__
    if type(label).__module__.startswith("pandas"):
        match name:
            case "Timestamp":
                return {name: [label.isoformat(), _zone(label), label.unit]}
            case "Timedelta":
                return {name: [int(label.to_timedelta64().astype(np.int64)), label.unit]}
            case "Period":
                return {name: [label.ordinal, label.freqstr]}
            case "Interval":
                return {name: [encode(label.left), encode(label.right), label.closed]}
    match label:
        case str() | int() | float():
            return label
        case datetime.datetime():
            return {"datetime": [label.isoformat(), _zone(label)]}
        case datetime.date() | datetime.time():
            return {name: [label.isoformat()]}
        case datetime.timedelta():
            return {name: [label.days, label.seconds, label.microseconds]}
        case decimal.Decimal() | uuid.UUID():
            return {name: [str(label)]}
        case tuple():
            return {"tuple": list(map(encode, label))}
        case bytes():
            return {"bytes": [label.hex()]}
    raise TypeError(f"A model with a {name} label cannot be saved. Use strings, or pickle it.")


def _in_zone(moment: Any, zone: str | None) -> Any:
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _pandas() -> Any:
    return importlib.import_module("pandas")


_DECODERS: dict[str, Any] = {
    "Timestamp": lambda text, zone, unit: _in_zone(_pandas().Timestamp(text), zone).as_unit(unit),
    "Timedelta": lambda ticks, unit: _pandas().Timedelta(np.timedelta64(ticks, unit)),
    "Period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    "Interval": lambda left, right, closed: _pandas().Interval(decode(left), decode(right), closed),
    "datetime": lambda text, zone: _in_zone(datetime.datetime.fromisoformat(text), zone),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "tuple": lambda *parts: tuple(map(decode, parts)),
    "bytes": bytes.fromhex,
}


def decode(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    ((name, fields),) = stored.items()
    return _DECODERS[name](*fields)

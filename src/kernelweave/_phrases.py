"""The words in which the parts of a model describe themselves, for a methods paragraph."""

from collections.abc import Iterable, Mapping
from numbers import Real


def phrase_of(part: object) -> str:
    """The `_phrase` that the part's own class states, or else the part as Python writes it.

    An inherited phrase does not count, as it would describe another method.
    """
    kind = type(part)
    if "_phrase" in vars(kind):
        return str(part._phrase)  # type: ignore[attr-defined]
    if hasattr(part, "get_params"):
        return " ".join(repr(part).split())
    return kind.__name__


def in_series(phrases: Iterable[str]) -> str:
    """The distinct phrases that are not empty, as in "a, b and c"."""
    distinct = [phrase for phrase in dict.fromkeys(phrases) if phrase]
    if len(distinct) < 2:
        return "".join(distinct)
    return f"{', '.join(distinct[:-1])} and {distinct[-1]}"


def settings_in_words(settings: Mapping[str, object]) -> str:
    """Some settings by name, as in "c = 4 and alpha = 0.316"."""
    return in_series(f"{name} = {_value(value)}" for name, value in settings.items())


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{_value(part)} for {name}" for name, part in value.items())
    if isinstance(value, Real):
        return f"{float(f'{value:.3g}'):g}"  # 1000, and not 1e+03
    return str(value)

"""Stand-ins for values that a plan cannot know. Such a value is never a null or an empty list: reading it raises."""

from collections.abc import Iterator, Mapping
from typing import Any

from engine.core.data import Json


class NotKnown(Exception):
    """The value depends on a node that has not run."""


class Partial(Mapping[str, Any]):
    """An object of which only some values are known. With no `keys`, not even those are."""

    def __init__(self, known: Json, keys: tuple[str, ...] | None = None) -> None:
        self.known = known
        self._keys = keys

    def __getitem__(self, key: str) -> Any:
        if key in self.known:
            return self.known[key]
        raise NotKnown if key in self else KeyError(key)

    def __contains__(self, key: object) -> bool:
        return key in tuple(self)

    def __iter__(self) -> Iterator[str]:
        if self._keys is None:
            raise NotKnown
        return iter(self._keys)

    def __len__(self) -> int:
        return sum(1 for _ in self)


NOTHING_KNOWN = Partial({})

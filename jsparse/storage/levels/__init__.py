"""The level types. Batch levels store nothing: they are the leading axes of every buffer."""

from jsparse.storage.levels.base import Nodes, Packing, Reach, StoredLevel
from jsparse.storage.levels.compressed import Compressed
from jsparse.storage.levels.dense import Dense
from jsparse.storage.levels.loose import Loose
from jsparse.storage.levels.singleton import Singleton
from jsparse.storage.levels.structured import Structured

LEVEL_TYPES: dict[str, type[StoredLevel]] = {
    "dense": Dense,
    "compressed": Compressed,
    "loose_compressed": Loose,
    "singleton": Singleton,
    "structured": Structured,
}

__all__ = ["LEVEL_TYPES", "Compressed", "Nodes", "Packing", "Reach", "StoredLevel"]

"""One finding of `doctor`."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


OK, WARNING, ERROR = Level


class Check(NamedTuple):
    level: Level
    subject: str
    finding: str
    remedy: str = ""

    def to_json(self) -> dict[str, object]:
        return {"level": self.level, "subject": self.subject, "finding": self.finding, "remedy": self.remedy}

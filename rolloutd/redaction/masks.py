"""Recognises a redacted line beside the line that it once was, as another machine may still have it.

No record of a secret is kept, so this is all that an import can know of one.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from rolloutd.redaction.patches import Patch, patched
from rolloutd.redaction.redactor import SHORTEST

# What `Redactor` writes, with the quotes and escapes that it leaves. A second REDACTED is another secret's.
_MASK = re.compile(rb'(?:[R*]|\\+u002a)(?:(?!REDACTED)[REDACT*"\t]|\\+(?:u00[02][0-9a-fA-F]|[/bfnrt])?){6,}')
_KEPT_AT_THE_END = re.compile(rb'(?:["\t]|\\+[/bfnrt]?)+\Z')


def _masks_in(line: bytes) -> list[Patch]:
    return [Patch(each.start(), _KEPT_AT_THE_END.sub(b"", each[0])) for each in _MASK.finditer(line)]


def differ_only_by_masks(ours: bytes, theirs: bytes) -> bool:
    """They are of one length. Either may have been redacted, or both."""
    our_masks = _masks_in(ours)
    return patched(theirs, our_masks) == patched(patched(ours, _masks_in(theirs)), our_masks)


def secrets_behind(ours: bytes, theirs: bytes) -> Iterator[str]:
    """What their line has where ours has masks, with its escapes and without."""
    for mask in _masks_in(ours):
        if (spelled := theirs[mask.at : mask.stop]) != mask.data and not _MASK.fullmatch(spelled):
            with suppress(ValueError):
                text = spelled.decode()
                while len(text) >= SHORTEST:
                    yield text
                    text = json.loads(f'"{text}"') if "\\" in text else ""

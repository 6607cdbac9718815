"""Tells apart sessions whose first prompts start alike.

That happens when a plug-in or a command wraps what was typed in a template.
"""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

FEWEST = 3  # So many sessions must start alike for that to count as a template.
_TELLING = 15  # A shorter prompt is mostly an answer, or a choice from a menu.
SHARED_START = 40  # Prompts start alike if they share so many characters.


def own_words(openings: Sequence[Sequence[str]]) -> list[str]:
    """Return for each session the words that tell it apart, or an empty string if none do.

    `openings` has each session's first few prompts. The words are what the user added to the template. Where
    the first prompt is all template, they are a later prompt.
    """
    firsts = [each[0] if each else "" for each in openings]
    uses = Counter(firsts)
    return [
        next((each for each in prompts[1:] if len(each) >= _TELLING), added)
        if uses[first] >= FEWEST or not added
        else added
        for prompts, first, added in zip(openings, firsts, _additions(firsts), strict=True)
    ]


def _additions(prompts: Sequence[str]) -> list[str]:
    """Return what was added to the template in each prompt, or an empty string where nothing was.

    A line belongs to the template if several different prompts have it. A template may change over time, so
    where a prompt has several stretches of its own, the last is taken.
    """
    lines = [tuple(filter(None, map(str.strip, each.splitlines()))) for each in prompts]
    distinct = set(lines) - {()}
    uses, shared = (
        Counter(line for each in distinct for line in set(each)),
        min(FEWEST, max(2, len(distinct) - 1)),
    )
    if len(distinct) < 2:
        return [""] * len(prompts)

    def own_part(prompt: tuple[str, ...]) -> str:
        stretches = [
            " ".join(run) for is_own, run in groupby(prompt, lambda line: uses[line] < shared) if is_own
        ]
        return stretches[-1] if stretches else ""

    own = list(map(own_part, lines))
    # A template may also be the start of one line.
    common = os.path.commonprefix([each for each in own if each])  # noqa: RUF071
    cut = common.rfind(" ") + 1 if len(common) >= SHARED_START and len(set(own) - {""}) > 1 else 0
    return [each[cut:] for each in own]

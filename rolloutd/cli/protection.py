"""Prints the answer to "am I protected?"."""

from rolloutd.cli.output import say, say_paragraph
from rolloutd.operations.protection import Protection


def say_protection(protection: Protection) -> None:
    say_paragraph(protection.answer, bold=True, fg="green" if protection.is_protected else "yellow")
    for each in protection.standings:
        line = f"{each.agent.label}: {each.finding}. {each.remedy}".rstrip()
        say_paragraph(line, indent="  ", fg="yellow" if each.is_at_risk else None)
    if protection.about_the_others:
        say_paragraph(protection.about_the_others, indent="  ", dim=True)
    say()

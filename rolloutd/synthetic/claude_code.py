"""A few short conversations, as Claude Code writes them."""

from pathlib import Path

from rolloutd.synthetic.prose import dumps, stamp

CONVERSATIONS = {
    "3f2a61c0-5b1e-4c7a-9d42-0a8e7f3b6c15": (
        "Swiss invoices must be rounded to five centimes",
        "I round the total once, after tax, so that the invoice lines still add up.",
    ),
    "9c1e07d4-2f68-4b3d-8e51-6d4c2a90b7f3": (
        "The login test fails now and then",
        "The session cookie expires between two requests. I gave the test a fixed clock.",
    ),
    "b87d45aa-c903-4e12-a6f7-31e5d8c40b29": (
        "Send each invoice as a PDF",
        "The mailer now attaches one, and retries if the printer service is down.",
    ),
}


def transcript(session: str, project: Path) -> bytes:
    lines, parent = [], None
    for number, (role, text) in enumerate(zip(("user", "assistant"), CONVERSATIONS[session], strict=True)):
        about = {"parentUuid": parent, "cwd": str(project), "sessionId": session, "timestamp": stamp(number)}
        parent = f"{session[:-1]}{number}"
        lines.append(about | {"type": role, "uuid": parent, "message": {"role": role, "content": text}})
    return "".join(f"{dumps(each)}\n" for each in lines).encode()

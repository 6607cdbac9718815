"""The three kinds of reader that keep byte offsets into a log. `requests` is what each believes was asked."""

import json


def request_id(line):
    try:
        return json.loads(line)["requestId"]
    except ValueError:
        return "garbage"


class Waiter:
    """Reads on once the file has outgrown its offset."""

    def __init__(self, path):
        self.path, self.offset, self.seen = path, 0, []

    def poll(self):
        size = self.path.stat().st_size
        with self.path.open("rb") as log:
            log.seek(self.offset)
            data = log.read(max(0, size - self.offset))
        for line in data[: data.rfind(b"\n") + 1].splitlines(keepends=True):
            if line.strip():
                self.seen.append((self.offset, request_id(line)))
            self.offset += len(line)

    def requests(self):
        return [name for _, name in self.seen]


class Restarter(Waiter):
    """Starts again at byte 0 when the file shrinks or its inode changes."""

    inode = None

    def poll(self):
        status = self.path.stat()
        if status.st_size < self.offset or self.inode not in (None, status.st_ino):
            self.offset = 0
        self.inode = status.st_ino
        super().poll()


class Indexer(Waiter):
    """Keeps only where each line began, and seeks back there when asked."""

    def requests(self):
        with self.path.open("rb") as log:
            return [request_id(log.readline()) for offset, _ in self.seen if log.seek(offset) >= 0]


def all_three(path):
    return [kind(path) for kind in (Restarter, Waiter, Indexer)]


def requests_up_to(count):
    return [f"request-{number:06}" for number in range(count)]

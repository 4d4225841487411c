"""Every command's whole output in one file, which is current even if the run is killed."""

import threading
from pathlib import Path


class Log:
    """Commands run side by side, so a heading names the speaker whenever it changes."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.lock = threading.Lock()
        self.commands = 0
        self.speaker = 0
        if path:
            path.write_bytes(b"")

    def begin(self, command: str) -> int:
        """Returns the command's number."""
        with self.lock:
            self.commands += 1
            number = self.commands
        self.add(number, f"$ {command}\n".encode())
        return number

    def add(self, number: int, text: bytes) -> None:
        if not self.path or not text:
            return
        with self.lock, self.path.open("ab") as file:
            if number != self.speaker:
                file.write(f"\n==> command {number} <==\n".encode())
            self.speaker = number
            file.write(text)

    def locate(self, number: int) -> str:
        return f"The whole output is under `command {number}` in {self.path}" if self.path else ""

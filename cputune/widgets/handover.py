"""Copy and Download, which only the browser can do. It fetches the content piece by piece."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import anywidget
import traitlets

CHUNK_BYTES = 8 * 2**20


class Handover(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("handover.js").read_text(encoding="utf-8")

    disabled = traitlets.Bool(True).tag(sync=True)

    def __init__(self, download: Callable[[], tuple[str, IO[bytes]] | None]) -> None:
        """`download` gives a file's name and its content, or None if it cannot be made."""
        super().__init__()
        self.text = ""
        """What Copy gives."""
        self._download = download
        self._is_on_page = False
        self._waiting: list[Callable[[], None]] = []
        self._transfer: object = None
        self._content: IO[bytes] = io.BytesIO()
        self.on_msg(lambda _, request, __: self._heard(request))

    def when_current(self, action: Callable[[], None]) -> None:
        """Run `action` once the page has sent the latest value of every control.

        While the kernel is busy, a control holds that value back. One round trip releases it.
        """
        if self._is_on_page:
            self._waiting.append(action)
            self.send({"ping": True})
        else:
            action()

    def _heard(self, message: dict[str, Any]) -> None:
        self._is_on_page = True
        if "want" in message:
            self._answer(message)
        elif "pong" in message and self._waiting:
            self._waiting.pop(0)()

    def _answer(self, request: dict[str, Any]) -> None:
        want, reply = request["want"], {"id": request["id"]}
        if want == "nothing":
            self.send(reply)
            return
        if want != "more":
            self._content.close()
            copied = ("", io.BytesIO(self.text.encode(errors="replace"))) if self.text else None
            if made := self._download() if want == "file" else copied:
                self._transfer, (reply["name"], self._content) = request["id"], made
        # Another view of this widget may have started a transfer since.
        if self._transfer != request.get("transfer", request["id"]) or self._content.closed:
            self.send(reply | {"failed": True})
        elif chunk := self._content.read(CHUNK_BYTES):
            self.send(reply, [chunk])
        else:
            self._content.close()
            self.send(reply)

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
        self._transfer: object = None
        self._content: IO[bytes] = io.BytesIO()
        self.on_msg(lambda _, request, __: self._answer(request))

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

"""Bounds on what the server holds, so that it refuses at once instead of slowing down or running out of memory."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.types import Receive

_LARGEST_BODIES = 4  # all the bodies in hand are together at most this many of the largest allowed
STALL_SECONDS = 30  # a client that stops sending or reading for this long is given up on


class Admission:
    """Counts each request, and the bytes that it has sent, from its first byte to its answer."""

    def __init__(self, max_body: int, max_queue: int) -> None:
        self.requests = 0
        self._bytes = 0
        self._max_body = max_body
        self._max_queue = max_queue

    async def enter(self, receive: Receive, declared: int) -> bytes:
        """Read a body of `declared` bytes, or 0 if it comes in chunks. Give it to `leave` once it is answered."""
        self._check_size(declared)
        if self.requests >= self._max_queue:
            raise _busy(f"{self.requests} requests are waiting (--max-queue)")
        self.requests += 1
        pieces, size, more = [], 0, True
        try:
            while more:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await receive()
                if message["type"] == "http.disconnect":
                    raise HTTPException(400, "the connection closed before the body ended")
                pieces.append(piece := message.get("body", b""))
                more = message.get("more_body", False)
                size += len(piece)
                self._bytes += len(piece)
                self._check_size(size)
                if self._bytes > _LARGEST_BODIES * self._max_body:
                    raise _busy(f"the waiting bodies fill {_LARGEST_BODIES} times --max-body-mib")
            return b"".join(pieces)
        except BaseException as error:
            self.leave(size)
            if isinstance(error, TimeoutError):
                raise HTTPException(408, "the body stopped arriving", {"connection": "close"}) from None
            raise

    def leave(self, size: int) -> None:
        self.requests -= 1
        self._bytes -= size

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise HTTPException(413, f"the body is over {self._max_body:,} bytes (--max-body-mib)")


def _busy(cause: str) -> HTTPException:
    return HTTPException(503, f"the server is busy, try again: {cause}", {"retry-after": "1"})

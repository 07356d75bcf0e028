"""ASGI middleware that lets a client read a response which was sent before the end of its upload."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LINGER_TIMEOUT_SECONDS = 10


@dataclass
class LingeringCloseMiddleware:
    """Discards the rest of the body of a request with `Connection: close`, such as urllib's, after the response.

    uvicorn does so only on a persistent connection. It closes any other at once, and the client gets a broken pipe.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more_body = Headers(scope=scope).get("connection", "").lower() == "close"

        async def receive_message() -> Message:
            nonlocal has_more_body
            message = await receive()
            has_more_body &= message.get("more_body", False)
            return message

        async def send_message(message: Message) -> None:
            if has_more_body and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_TIMEOUT_SECONDS):
                        while has_more_body:
                            await receive_message()
                message = {"type": "http.response.body"}
            await send(message)

        await self.app(scope, receive_message, send_message)

"""A plain program on sayso's five libraries: ask once, and store the answer.

With TUNED set, it saves time as sayso does, on garbage collection and on certificates.
"""

import gc
import os

if TUNED := "TUNED" in os.environ:
    gc.set_threshold(200_000)

import ssl

import aiosqlite
import anyio
import httpx2
import msgspec
import typer


async def ask(url, prompt):
    request = {"model": "fake", "stream": True, "messages": [{"role": "user", "content": prompt}]}
    text, verify = "", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if TUNED else True
    async with (
        httpx2.AsyncClient(verify=verify) as client,
        client.stream("POST", f"{url}/chat/completions", json=request) as response,
    ):
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                for choice in msgspec.json.decode(line[6:])["choices"]:
                    text += choice["delta"].get("content") or ""
    async with aiosqlite.connect("../bare.db") as db:
        await db.execute("CREATE TABLE IF NOT EXISTS replies (text)")
        await db.execute("INSERT INTO replies VALUES (?)", (text,))
        await db.commit()
    print(text)


def main(url: str, prompt: str):
    anyio.run(ask, url, prompt)
    if TUNED:
        gc.freeze()


typer.run(main)

"""A link to a loopback server that delays each request, and counts what goes through it."""

import asyncio
import contextlib
import multiprocessing

from servers import free_port


def _serve(port, upstream, delay, counts):
    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", upstream)
        is_answered = True

        async def pump(source, sink):
            nonlocal is_answered
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(1 << 20):
                    if source is from_server:
                        is_answered = True
                        counts[1] += len(data)
                    elif is_answered:
                        is_answered = False
                        counts[0] += 1
                        await asyncio.sleep(delay)
                    sink.write(data)
                    await sink.drain()

        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))

    async def main():
        server = await asyncio.start_server(connect, "127.0.0.1", port, backlog=256)
        counts[0] = 0
        await server.serve_forever()

    asyncio.run(main())


@contextlib.contextmanager
def slow_link(options, delay):
    """Yields storage_options that lead through it, and its counts of requests and of bytes sent back."""
    context, port = multiprocessing.get_context("spawn"), free_port()
    counts = context.Array("q", [-1, 0], lock=False)
    upstream = int(options["endpoint_url"].rpartition(":")[2])
    process = context.Process(target=_serve, args=(port, upstream, delay, counts), daemon=True)
    process.start()
    try:
        while counts[0] < 0 and process.is_alive():
            process.join(0.05)
        yield options | {"endpoint_url": f"http://127.0.0.1:{port}"}, counts
    finally:
        process.terminate()

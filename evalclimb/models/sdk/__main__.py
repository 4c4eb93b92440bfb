import asyncio
import gc
import socket
import sys

if __name__ == "__main__":
    gc.set_threshold(50_000)
    from evalclimb.models.sdk.server import serve

    gc.freeze()  # what the SDK's import built lasts, so is not worth searching for garbage
    asyncio.run(serve(socket.socket(fileno=sys.stdin.fileno())))

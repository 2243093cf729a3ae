"""Starting the running script again as several local processes."""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def run_copies(
    args: argparse.Namespace, count: int, environment: Callable[[int, list[int]], dict[str, str]]
) -> None:
    """Starts the running script `count` times, and waits for all the copies.

    One that fails ends the others, which would wait for it forever.

    Args:
        args: The parsed flags. The copies get the same ones, and share `args.output`.
        count: The number of copies.
        environment: Takes a copy's index and `count` free ports on loopback, and returns the
            environment variables that tell the copy its role.
    """
    ports = _free_ports(count)
    arguments = [argument for argument in sys.argv if argument != "--overwrite"]
    command = [sys.executable, *arguments, "--output", str(args.output), "--resume"]
    copies = [
        subprocess.Popen(command, env=os.environ | environment(i, ports)) for i in range(count)
    ]
    try:
        while None in (codes := [copy.poll() for copy in copies]) and not any(codes):
            time.sleep(0.2)
    finally:
        for copy in copies:
            copy.kill()
            copy.wait()
    if any(codes):
        sys.exit(1)

"""Starting the running script again as several local processes."""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import time


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def run_copies(args: argparse.Namespace, environments: list[dict[str, str]]) -> None:
    """Wait for all copies. One that fails ends the others, which would wait for it forever."""
    arguments = [argument for argument in sys.argv if argument != "--overwrite"]
    command = [sys.executable, *arguments, "--output", str(args.output), "--resume"]
    copies = [subprocess.Popen(command, env=os.environ | extra) for extra in environments]
    try:
        while None in (codes := [copy.poll() for copy in copies]) and not any(codes):
            time.sleep(0.2)
    finally:
        for copy in copies:
            copy.kill()
            copy.wait()
    if any(codes):
        sys.exit(1)

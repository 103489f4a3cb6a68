"""A program that opens a port where the agent will run, hands it to haltline, and then becomes the agent.

A socket belongs to the network in which it was made, whoever holds it. So haltline can serve on a sandbox's own
127.0.0.1, and the sandbox needs no way out.

The arguments are three descriptors: a socket to haltline, the agent's standard output, and the copy's lock. The port
goes out on the socket, and what to start comes back as JSON. If that cannot be started, the error's number follows the
port. This file runs with no site-packages.
"""

import errno
import json
import os
import signal
import socket
import sys


def main(to_haltline: int, stdout: int, lock: int) -> None:
    os.close(lock)
    channel = socket.socket(fileno=to_haltline)
    channel.set_inheritable(False)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        socket.send_fds(channel, [b"."], [listening.fileno()])
    with channel.makefile("rb") as stream:
        argv, env, stdin = json.load(stream)
    try:
        os.dup2(os.open(stdin or os.devnull, os.O_RDONLY), 0)
        os.dup2(stdout, 1)
        os.close(stdout)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the agent would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        channel.sendall(str(error.errno).encode())
    except ValueError:  # an argument holds a null byte
        channel.sendall(str(errno.EINVAL).encode())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

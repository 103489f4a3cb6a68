"""This program opens ports where a command will run, hands them to haltline, and then becomes the command.

A socket belongs to the network in which it was made, whoever holds it. So haltline can serve on a sandbox's own
127.0.0.1, and the sandbox needs no way out.

The arguments are descriptors: a socket to haltline, and then any that the command must not inherit. On the socket:

1. haltline sends the addresses to listen on.
2. This program answers each with one byte, and with the listening socket if it could make one. Then it sends one more
   byte, by which haltline knows that the sandbox has been set up.
3. haltline sends what to start, and the rules of landlock.py if there are any.
4. If the command cannot be started, this program sends the error's number.

This file runs before every `verify`, with no site-packages, so it imports only what loads quickly.
"""

import _signal
import _socket
import errno
import marshal
import os
import sys

_CAP_DAC_OVERRIDE, _CAP_FOWNER = 1 << 1, 1 << 3


def main(to_haltline: int, *unwanted: int) -> None:
    for handle in unwanted:
        os.close(handle)
    os.set_inheritable(to_haltline, False)
    channel = _socket.socket(fileno=to_haltline)
    with open(to_haltline, "rb", closefd=False) as orders:
        for address in marshal.load(orders):
            _hand_over(channel, address)
        channel.send(b".")
        argv, env, stdin, rules = marshal.load(orders)
    os.dup2(os.open(stdin or os.devnull, os.O_RDONLY), 0)
    if rules:
        _confine(**rules)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        channel.sendall(str(error.errno).encode())
    except ValueError:  # an argument holds a null byte
        channel.sendall(str(errno.EINVAL).encode())


def _hand_over(channel: _socket.socket, address: tuple[str, int]) -> None:
    is_version_6 = ":" in address[0]
    try:
        listening = _socket.socket(_socket.AF_INET6 if is_version_6 else _socket.AF_INET)
        listening.bind(address)
    except OSError:
        if not is_version_6:  # many a system has no IPv6, and no client counts on it
            raise
        channel.send(b".")
        return
    listening.listen(128)
    handle = listening.fileno().to_bytes(4, sys.byteorder)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, handle)])
    listening.close()


def _confine(library: str, read: list[str], write: list[str], ports: list[int] | None, seatbelt: list[str]) -> None:
    """Only the package's compiled part is loaded, since the rest would bring in Pydantic."""
    sys.path.append(library)
    import _nono_py as nono

    rules = nono.CapabilitySet()
    for places, mode in ((read, nono.AccessMode.READ), (write, nono.AccessMode.READ_WRITE)):
        for place in filter(os.path.exists, places):
            allow = rules.allow_path if os.path.isdir(place) else rules.allow_file  # noqa: PTH112
            allow(place, mode)
    if ports is not None:
        rules.block_network()
        for port in ports:
            rules.allow_localhost_port(port)
    for rule in seatbelt:
        rules.platform_rule(rule)
    if sys.platform == "linux":
        _give_up_the_powers_of_root()
        nono.apply_seccomp(rules)  # this also refuses UDP, which Landlock alone lets through
    else:
        nono.apply(rules)


def _give_up_the_powers_of_root() -> None:
    """Root keeps only what it needs to work on another user's files. Under Landlock, no program can gain more."""
    if os.geteuid() == 0:
        import ctypes

        header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        system = ctypes.CDLL(None)
        system.capget(header, sets)
        kept = sets[1] & (_CAP_DAC_OVERRIDE | _CAP_FOWNER)
        system.capset(header, (ctypes.c_uint32 * 6)(kept, kept))


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except (OSError, RuntimeError, ValueError, ImportError) as failure:
        print(failure, file=sys.stderr)
        os.write(int(sys.argv[1]), b"setup")
        sys.exit(1)

"""Small questions about the network between a job's nodes."""

import socket
from contextlib import suppress

Address = tuple[str, int]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def answers(head: Address) -> bool:
    with suppress(OSError), socket.create_connection(head, timeout=60):
        return True
    return False


def address_towards(head: Address) -> str:
    """This node's address on the network that leads to the head. No packet is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(head)
        own = probe.getsockname()[0]
    return head[0] if own.startswith("127.") else own

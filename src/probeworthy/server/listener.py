"""The listening socket, opened first so that a port in use is reported before a model loads."""

import errno
import os
import socket
from ipaddress import ip_address

from probeworthy.server.settings import API_KEY_VARIABLE, Settings
from probeworthy.utils.errors import InputError


def is_loopback(address: str) -> bool:
    """Return whether `address` is a numeric loopback address."""
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def open_listener(settings: Settings) -> socket.socket:
    """Bind `settings.host` and `settings.port`. A non-loopback address needs an API key."""
    host, port = settings.host, settings.port
    try:
        # If a name resolves to both address families, most clients try IPv4.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is not an address or a known name.") from error
    if not settings.api_keys and not is_loopback(str(address[0])):
        raise InputError(
            f"--host {host} is not a loopback address, so it needs a key: "
            f"set {API_KEY_VARIABLE} or --api-key."
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} on {host} is in use; give another --port.") from error
        raise InputError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}."
        ) from error
    # asyncio sets this only on sockets that it creates. Without it, small writes wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the URL of `listener`, with the port that was bound."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

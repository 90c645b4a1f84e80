"""An SFTP server on loopback, on paramiko's own protocol code."""

import contextlib
import os
import socket
import threading

import paramiko
from paramiko import SFTPAttributes, SFTPServer


def _answering(request):
    def answer(_, *arguments):
        try:
            return paramiko.SFTP_OK if (result := request(*arguments)) is None else result
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)

    return answer


def _open(path, flags, _):
    handle = paramiko.SFTPHandle(flags)
    handle.readfile = handle.writefile = open(path, "w+b" if flags & os.O_WRONLY else "rb")  # noqa: SIM115
    handle.stat = lambda: SFTPAttributes.from_stat(os.fstat(handle.readfile.fileno()))
    return handle


class _Files(paramiko.SFTPServerInterface):
    open = _answering(_open)
    stat = lstat = _answering(lambda path: SFTPAttributes.from_stat(os.stat(path)))
    list_folder = _answering(
        lambda path: [SFTPAttributes.from_stat(e.stat(), e.name) for e in os.scandir(path)]
    )
    mkdir = _answering(lambda path, _: os.mkdir(path))
    remove, rmdir, posix_rename = map(_answering, (os.remove, os.rmdir, os.replace))


class _Door(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == "SECRET" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


@contextlib.contextmanager
def serving():
    """Yields its port."""
    key, transports = paramiko.ECDSAKey.generate(), []

    def accept():
        with contextlib.suppress(OSError):
            while connection := listener.accept()[0]:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", SFTPServer, _Files)
                transport.start_server(threading.Event(), _Door())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        for transport in transports:
            transport.close()

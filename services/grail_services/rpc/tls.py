"""Certificates for servers and channels."""

import ssl
from pathlib import Path

import grpc

from grail.core.errors import InputError
from grail.core.settings import read_text
from grail_services.settings import Grpc, Tls


def server_credentials(settings: Grpc) -> grpc.ServerCredentials:
    if settings.cert_file is None:
        raise InputError("A server with TLS needs grpc.cert_file and grpc.key_file.")
    tls_context(settings)
    return grpc.ssl_server_credentials(
        [(_pem(settings.key_file), _pem(settings.cert_file))],
        _pem(settings.ca_file) if settings.mutual_tls else None,
        require_client_auth=settings.mutual_tls,
    )


def channel_credentials(settings: Grpc) -> grpc.ChannelCredentials:
    tls_context(settings)
    return grpc.ssl_channel_credentials(*map(_pem, (settings.ca_file, settings.key_file, settings.cert_file)))


def tls_context(settings: Tls) -> ssl.SSLContext:
    """For Kafka. It also checks the files for gRPC, which would only say that it cannot connect."""
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        files = ", ".join(
            str(file) for file in (settings.ca_file, settings.cert_file, settings.key_file) if file
        )
        raise InputError(
            f"Cannot use the certificates {files}: {error.strerror}. Give PEM files, with no password."
        ) from error
    return context


def _pem(path: Path | None) -> bytes | None:
    return None if path is None else read_text(path).encode()

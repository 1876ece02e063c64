"""Reaching a server."""

from dlm.endpoints.address import Address
from dlm.endpoints.client import TIMEOUT, Client
from dlm.endpoints.dialects import Dialect
from dlm.endpoints.endpoint import CONCURRENCY, Endpoint
from dlm.endpoints.records import ALTERNATIVES


def connect(
    url: str,
    model: str,
    key: str | None = None,
    provider: str | None = None,
    token_ids: bool = True,
    concurrency: int = CONCURRENCY,
    timeout: float = TIMEOUT,
) -> Endpoint:
    address = Address.parse(url, key)
    dialect = Dialect.of(address.host, ALTERNATIVES, token_ids, provider)
    return Endpoint(Client(address, timeout), dialect, model, concurrency)

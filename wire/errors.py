"""JSON-RPC's errors, with the codes that ACP adds."""

from enum import IntEnum


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002


class RpcError(Exception):
    """Raised by a handler to answer with an error, and to a caller that got no result."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class ClosedError(RpcError):
    """The other end went away without answering."""

    def __init__(self) -> None:
        super().__init__(Code.INTERNAL_ERROR, "The connection has closed.")

"""JSON-RPC's errors, with the codes that ACP adds."""

from enum import IntEnum


class Code(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    NOT_FOUND = -32002


class RpcError(Exception):
    """Raised by a handler to answer with an error, and to a caller that got no result."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

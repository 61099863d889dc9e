"""The Agent Client Protocol, version 1, for either end of a connection.

`acp` has the methods, `content` what they carry, and `peer` the JSON-RPC that carries them.
`framing` also splits the lines of every other pipe and socket.
"""

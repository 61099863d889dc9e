"""As much of the Hugging Face hub as a download needs."""

from hashlib import sha256

from sayso.config.models import DEFAULT_MODEL, hub_name
from support.http import FakeServer, Response

DEFAULT = hub_name(DEFAULT_MODEL)


class FakeHub(FakeServer):
    """It has one repository, at one revision. By default that is the default model's."""

    def __init__(self, files, repository=DEFAULT.repository, revision=DEFAULT.revision):
        super().__init__()
        self.files = files
        self._tree = f"/api/models/{repository}/tree/{revision}"
        self._folder = f"/{repository}/resolve/{revision}/"

    @property
    def downloads(self):
        paths = (request.path for request in self.requests if request.method == "GET")
        return [path.removeprefix(self._folder) for path in paths if self._folder in path]

    def respond(self, request):
        path = request.path.partition("?")[0]
        if path == self._tree:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
                for name, data in self.files.items()
            ]
            return Response(200, entries)
        if (data := self.files.get(path.removeprefix(self._folder))) is None:
            return Response(404, "not found")
        headers = {
            "X-Repo-Commit": DEFAULT.revision,
            "ETag": f'"{sha256(data).hexdigest()}"',
            "Content-Length": str(len(data)),
        }
        return Response(200, data if request.method == "GET" else b"", headers)

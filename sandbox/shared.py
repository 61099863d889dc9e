"""What a session's commands share: a /tmp, a layer over the home, a loopback, and their jobs.

A tool must find its cache where it does outside, and what a command put in the real one would later
run outside. So the home is seen through a layer that takes the writes. Where no layer can be
mounted, the caches that a variable can move go to /tmp.
A command that is given the relay never joins the shared network, or a job could use a way out
that was allowed for another command.
"""

import os
import shutil
from collections.abc import AsyncGenerator, Collection, Generator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Final

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct, field
from msgspec.structs import replace

from ..events import SaysoError
from ..workspace.paths import real, remove_tree
from ..workspace.process import Child, spawn
from .discovery import Sandbox
from .jobs import Jobs
from .layout import HAS_NAMESPACES, Layer, Layout, temporary_in
from .ports import Bridges, listeners
from .private_opens import PrivateOpens
from .syscalls import Connect

_CACHES: Final = {
    "UV_CACHE_DIR": ".cache/uv",
    "PIP_CACHE_DIR": ".cache/pip",
    "npm_config_cache": ".npm",
    "GOCACHE": ".cache/go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "CARGO_HOME": ".cargo",
}
"""The variables that move a package cache, each with the cache's usual place in the home."""
_OF_CARGO: Final = ("bin", "registry/index", "registry/cache", "git/db")
_GO_PROXY: Final = "https://proxy.golang.org,direct"


class Scratch:
    """The /tmp and the layer over the home, which last from one command to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._layers = folder, folder.with_name(f"{folder.name}-home")
        self._can_layer: bool | None = None

    @asynccontextmanager
    async def layered(
        self, layout: Layout, environ: Mapping[str, str], sandbox: Sandbox
    ) -> AsyncGenerator[Layout]:
        """The layout with a layer over the home, unless that cannot be mounted or is not needed."""
        home = real(environ.get("HOME", "/"))
        is_apart = home != home.parent and not any(map(home.is_relative_to, layout.writable))
        if layout.is_closed or self._can_layer is False or not (is_apart and home.is_dir()):
            yield layout
            return
        self._layers.parent.mkdir(0o700, parents=True, exist_ok=True)
        (upper := self._layers / "upper").mkdir(0o700, parents=True, exist_ok=True)
        # Each mount empties its work folder, so two at once cannot share one.
        layer = Layer(home, real(upper), real(mkdtemp(dir=self._layers)))
        try:
            if self._can_layer is None:
                self._can_layer = await sandbox.can_mount(Layout(Path("/"), layer=layer))
            yield replace(layout, layer=layer) if self._can_layer else layout
        finally:
            with suppress(OSError):
                remove_tree(layer.work)

    def lend(self, layout: Layout, environ: Mapping[str, str]) -> Layout:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        folder = real(self._folder)
        seen_at = Path("/tmp") if HAS_NAMESPACES else folder
        moved = {} if layout.layer else self._caches(seen_at, environ, layout)
        moved |= temporary_in(str(seen_at))
        layout = replace(layout, variables={**layout.variables, **moved})
        if not HAS_NAMESPACES:
            return replace(layout, writable=layout.writable | {folder})
        home = [layout.layer.home] if layout.layer else []
        self._clear_the_way(
            {*home, *layout.writable, *layout.read_only, *layout.links, *layout.scratch}
        )
        return replace(layout, tmp=folder)

    def close(self) -> None:
        for folder in (self._folder, self._layers):
            with suppress(OSError):
                remove_tree(folder)

    def _caches(self, seen_at: Path, environ: Mapping[str, str], layout: Layout) -> dict[str, str]:
        home = Path(environ.get("HOME", "/"))
        usual = {name: Path(environ.get(name) or home / place) for name, place in _CACHES.items()}
        # One that the user has made writable is theirs to use.
        moved = [name for name, path in usual.items() if not layout.can_write(real(path) / "_")]
        variables = {name: str(seen_at / ".sayso" / _CACHES[name]) for name in moved}
        if "GOMODCACHE" in moved and (held := usual["GOMODCACHE"] / "cache/download").is_dir():
            variables["GOPROXY"] = f"{held.absolute().as_uri()},{environ.get('GOPROXY', _GO_PROXY)}"
        if "CARGO_HOME" in moved:
            self._link_cargo(usual["CARGO_HOME"], with_crates=(layout.cwd / "Cargo.toml").exists())
        return variables

    def _link_cargo(self, home: Path, *, with_crates: bool) -> None:
        """Link in cargo's settings and downloaded crates, so that a build needs no network."""
        own = self._folder / ".sayso" / _CACHES["CARGO_HOME"]
        if not home.is_dir() or real(own) != real(self._folder) / own.relative_to(self._folder):
            return
        with suppress(OSError):
            own.mkdir(parents=True, exist_ok=True)
            for name in ("config.toml", "config"):
                if (home / name).is_file() and not os.path.lexists(own / name):
                    (own / name).symlink_to(home / name)
            if with_crates and not any(os.path.lexists(own / top) for top in ("registry", "git")):
                for name in (name for name in _OF_CARGO if (home / name).is_dir()):
                    shutil.copytree(home / name, own / name, copy_function=os.symlink)

    def _clear_the_way(self, mounts: Collection[Path]) -> None:
        """Remove each link that a command left where a mount is to go, lest it be followed."""
        for mount in (path for path in mounts if Path("/tmp") in path.parents):
            place = self._folder
            for part in mount.relative_to("/tmp").parts:
                if (place := place / part).is_symlink():
                    place.unlink(missing_ok=True)


class Loopback:
    """A network with nothing but loopback, in which commands can reach the jobs' servers."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._holder: Child | None = None
        self._prefix: list[str] = []
        self._pid, self._bridges, self._shown = 0, Bridges(), dict[int, int]()

    @property
    def prefix(self) -> list[str]:
        """The words that make a sandbox's command line start in this network, if it is open."""
        return self._prefix if self._holder and self._holder.returncode is None else []

    async def open(self, sandbox: Sandbox) -> None:
        nsenter = shutil.which("nsenter", path=os.defpath)
        if self.prefix or not (HAS_NAMESPACES and nsenter):
            return
        own = [str(sandbox.program), "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
        argv = [*own, "/bin/sh", "-c", "echo $$; read never"]
        holder = await self._stack.enter_async_context(spawn(argv, cwd=Path("/"), env={}))
        with suppress(anyio.EndOfStream):
            pid = str(int(await holder.stdout.receive()))
            prefix = [nsenter, "--target", pid, "--user", "--net", "--preserve-credentials", "--"]
            # Some systems allow no sandbox inside another.
            if (await anyio.run_process([*prefix, *own, "/bin/true"], check=False)).returncode == 0:
                self._holder, self._prefix, self._pid = holder, prefix, int(pid)

    async def show(self, only: int | None) -> list[tuple[int, int]]:
        """Open its servers to this machine. Returns each one's port, inside and out here."""
        hosts = (("tcp6", "::1"), ("tcp", "127.0.0.1")) if self.prefix else ()
        served = {port: host for table, host in hosts for _, port in listeners(self._pid, table)}
        if not (ports := sorted(served if only is None else served.keys() & {only})):
            on = f" on port {only}" if only else ""
            raise SaysoError(f"No background command of a local agent's listens{on}.")
        for port in (each for each in ports if each not in self._shown):
            self._shown[port] = await self._bridges.outward(Connect(served[port], port, self._pid))
        return [(port, self._shown[port]) for port in ports]

    async def aclose(self) -> None:
        await self._bridges.aclose()
        await self._stack.aclose()


class SharedByCommands(Struct, frozen=True):
    """What lasts from one command to the next, whatever config is in force."""

    scratch: Scratch | None = None
    loopback: Loopback = field(default_factory=Loopback)
    jobs: Jobs = field(default_factory=Jobs)
    private_opens: PrivateOpens = field(default_factory=PrivateOpens)

    def private_opened(self) -> set[Path]:
        return self.private_opens.take(goes_on=bool(self.jobs.running))

    async def aclose(self) -> None:
        await self.jobs.aclose()
        await self.loopback.aclose()
        await run_sync(self.private_opens.close)
        if self.scratch:
            await run_sync(self.scratch.close)


@contextmanager
def with_private_tmp(layout: Layout) -> Generator[Layout]:
    """Give a program its own temporary folder: a new /tmp, or on macOS a new TMPDIR."""
    if not HAS_NAMESPACES:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            variables = {**layout.variables, **temporary_in(folder)}
            yield replace(layout, writable=layout.writable | {real(folder)}, variables=variables)
    else:
        yield replace(layout, variables={**layout.variables, "TMPDIR": "/tmp"})

"""The `fetch` tool. A page is asked about and downloaded once, however many parts it has."""

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.consent.tool_policy import Deny, ToolCall
from ..host import OpenCall, ToolHost
from ..pages import PageError, WebUrl, page_text, part_of
from .definitions import Fetch
from .results import CallResult, failure


class FetchedPages:
    """The pages that one try has fetched."""

    def __init__(self, host: ToolHost) -> None:
        self._host = host
        self._texts: dict[str, str] = {}

    def describe(self, call: ToolCall, action: Fetch) -> ToolCall:
        if action.offset and action.url in self._texts:
            return replace(call, kind="other", is_harmless=True, is_tracked=True)
        try:
            url = WebUrl.of(action.url)
        except PageError as error:
            return replace(call, fault=f"{error}.")
        return replace(call, text=url.text, destination=url.host, host=url.host)

    async def read(self, call: OpenCall, action: Fetch, room: int) -> CallResult:
        try:
            if call.grant:
                page = await self._host.web.fetch(WebUrl.of(action.url), call.grant)
                if isinstance(page, Deny):
                    return CallResult(page.status, page.reason)
                text = await run_sync(page_text, page, abandon_on_cancel=True)
                if page.status >= 300:
                    said = part_of(text, 0, min(room, 1_000))
                    return CallResult("failed", f"Error: the server answered {page.status}. {said}")
                self._texts[action.url] = text
            return CallResult("ok", part_of(self._texts[action.url], action.offset, room))
        except PageError as error:
            return failure(error)

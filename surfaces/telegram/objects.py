"""The Bot API's objects, as far as sayso reads them."""

from typing import Final

from msgspec import Raw, Struct, field

NO_PREVIEW: Final = {"is_disabled": True}
"""A preview would make Telegram fetch a URL that a model chose."""


class Limits(Struct, frozen=True):
    retry_after: float = 0


class Envelope(Struct, frozen=True):
    ok: bool
    result: Raw = Raw(b"null")
    description: str = ""
    parameters: Limits = Limits()


class User(Struct, frozen=True):
    id: int
    first_name: str = ""
    username: str = ""


class Chat(Struct, frozen=True):
    id: int
    type: str = ""

    def is_private_with(self, user: User) -> bool:
        return self.type == "private" and self.id == user.id


class Button(Struct, frozen=True):
    callback_data: str = ""


class Keyboard(Struct, frozen=True):
    inline_keyboard: tuple[tuple[Button, ...], ...] = ()

    def offers(self, data: str) -> bool:
        return any(button.callback_data == data for row in self.inline_keyboard for button in row)


class Sent(Struct, frozen=True):
    message_id: int


class Message(Struct, frozen=True):
    message_id: int
    chat: Chat
    date: int = 0
    sender: User | None = field(default=None, name="from")
    text: str = ""
    reply_markup: Keyboard = Keyboard()


class CallbackQuery(Struct, frozen=True):
    id: str
    sender: User = field(name="from")
    message: Message | None = None
    data: str = ""


class Update(Struct, frozen=True):
    update_id: int
    message: Message | None = None
    callback_query: CallbackQuery | None = None

"""A long session's requests, as real chat templates render them."""

import json
from itertools import pairwise
from os.path import commonprefix

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from support.long_session import chat_template, play_long_session

pytestmark = pytest.mark.real


def refuse(message):
    raise AssertionError(message)


def rendered(template, chat, **options):
    """A request's prompt, from its messages in the form that llama.cpp gives a template."""
    messages = json.loads(json.dumps(chat["messages"]))
    for message in messages:
        if "reasoning_content" in message:
            message["thinking"] = message["reasoning_content"]
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    helpers = {"raise_exception": refuse, "strftime_now": lambda _: "today"}
    return template.render(messages=messages, tools=chat["tools"], **helpers, **options)


@pytest.fixture
async def prompts(user, model, program):
    program("templates")
    await play_long_session(user, model)

    def prompts(name, **options):
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        template = jinja.from_string(chat_template(name))
        return [rendered(template, chat, **options) for chat in model.chats]

    return prompts


@pytest.mark.parametrize(
    ("name", "user_mark"),
    [("qwen3_5_think", "<|im_start|>user\n"), ("gptoss", "<|start|>user<|message|>")],
)
async def test_a_template_that_drops_thinking_changes_only_the_steps_since_the_last_message(
    prompts, name, user_mark
):
    def messages_in(prompt):
        return prompt.count(user_mark) - prompt.count(f"{user_mark}<tool_response>")

    for earlier, later in pairwise(prompts(name)):
        if messages_in(later) == messages_in(earlier):
            assert later.startswith(earlier)
        else:
            shared = commonprefix([earlier, later])  # noqa: RUF071, as these are no paths
            assert messages_in(shared) >= messages_in(earlier)


async def test_under_a_template_that_keeps_thinking_each_request_extends_the_last(prompts):
    for earlier, later in pairwise(prompts("qwen3_6", preserve_thinking=True)):
        assert later.startswith(earlier)

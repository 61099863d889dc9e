import pytest

from sayso.agent.intent import announces


@pytest.mark.parametrize(
    "text",
    [
        "I will now open a.txt and make the change:",
        "Let me read the file.",
        "The bug is in gcd.py. I’ll fix it now.\n",
        "First, I need to look at the tests",
        "I'm going to run the tests.",
        "Let's start by searching for it.",
        "Reading a.txt...",
        "Here is the fix:",
        "I will do this:\n1. Read the file.\n2. Fix it.",
    ],
)
def test_saying_what_comes_next_is_an_announcement(text):
    assert announces(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "The answer is 4.",
        "I fixed it. Let me know if you need more.",
        "If you want, I will add a test.",
        "Shall I open it, or should I wait?",
        "Let me check. It is defined in a.py.",
        "I will not delete that file.",
        "I'll leave the rest as it is.",
        "Let me explain:\n- It reads the file.\n- It prints it.",
        "I changed these:\n- a.py\n- b.py",
        "I'll show the function:\n```python\ndef f(): ...\n```",
    ],
)
def test_an_answer_or_an_offer_is_not(text):
    assert not announces(text)

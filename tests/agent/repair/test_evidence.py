import pytest

from sayso import events as ev
from sayso.agent.repair.evidence import BUDGET, budget_for, gather
from sayso.agent.repair.project import Project
from sayso.core.check.output import gist
from sayso.privacy import Privacy
from support.session import live, of, turn

FILLER = "".join(f"def other_{n}(x):\n    return x + {n}\n\n\n" for n in range(300))
PRICE = "def price(item):\n    return rounded(item.cost * 2)\n"
ROUNDED = "def rounded(x):\n    return int(x) + 1\n"
TEST = "from shop import *\n\n\ndef test_it():\n    assert price(ITEM) == 4\n"
FAILURE = "tests/test_shop.py:5: in test_it\n    assert price(ITEM) == 4\nE   assert 5 == 4\n"
SHOP = {"shop/a.py": FILLER + PRICE, "shop/b.py": ROUNDED + FILLER, "tests/test_shop.py": TEST}


def write(user, files):
    for name, text in files.items():
        (user.project / name).parent.mkdir(parents=True, exist_ok=True)
        (user.project / name).write_text(text)


@pytest.fixture
def shown(user):
    def shown(files, prompt="Fix it.", failure="", private=(), **options):
        write(user, files)
        root = user.project.resolve()
        project = Project(root, Privacy(str(root), [(str(root), private)]))
        found = gather(project, prompt, failure.replace("ROOT", str(root)), **options)
        return [each.text.strip() for each in found]

    return shown


def test_a_failing_test_leads_to_what_it_calls_and_on(shown):
    assert shown(SHOP, failure=FAILURE) == [
        PRICE.strip(),
        ROUNDED.strip(),
        "def test_it():\n    assert price(ITEM) == 4",
    ]


def test_a_runner_that_only_names_the_test_does_too(shown):
    assert shown(SHOP, failure="FAILED test_it")[0] == PRICE.strip()


def test_the_innermost_frame_comes_first(shown):
    trace = 'File "ROOT/shop/a.py", line 1202, in price\nFile "ROOT/shop/b.py", line 2, in rounded'
    assert shown(SHOP, failure=trace)[:2] == [ROUNDED.strip(), PRICE.strip()]


@pytest.mark.parametrize(
    ("name", "test_name", "function", "failure"),
    [
        ("a.js", "a.test.js", "const area = (r) => {\n  return r;\n}", "at t (ROOT/a.test.js:1:9)"),
        ("a.go", "a_test.go", "func area(r int) int {\n\treturn r\n}", "    a_test.go:1: got 1"),
        ("a.rs", "tests/a.rs", "fn area(r: u8) -> u8 {\n    r\n}", "panicked at tests/a.rs:1:5:"),
        ("a.c", "test_a.c", "int area(int r) {\n  return r;\n}", "test_a.c:1: Assertion failed"),
        ("a.rb", "a_spec.rb", "def area(r)\n  r\nend", "# ./a_spec.rb:1:in `block'"),
        (
            "p/A.java",
            "p/SumTest.java",
            "int area(int r) {\n  return r;\n}",
            "T.t(SumTest.java:1)",
        ),
        ("a.ex", "test/a.ex", "def area(r) do\n  r\nend", "test/a.ex:1: (test)"),
    ],
)
def test_other_languages(shown, name, test_name, function, failure):
    blank = "\n" * 4_000
    files = {name: f"{blank}{function}\n{blank}", test_name: "check(area(2), 4);\n"}
    assert shown(files, failure=failure)[0] == function


def test_a_named_file_is_shown_whole_even_by_its_last_part(shown):
    files = {"src/deep/notes.txt": "one\ntwo\n", "README.md": "Hello."}
    assert shown(files, "Mend notes.txt, and the README.") == ["Hello.", "one\ntwo"]


def test_a_name_in_the_prompt_brings_its_definition_and_its_uses(shown):
    assert shown(SHOP, "Rename the function rounded")[:2] == [ROUNDED.strip(), PRICE.strip()]


def test_plain_words_are_followed_only_when_asked(shown):
    files = {"a.toml": "[limits]\nretries = 3\n", "b.toml": "colour = 1\n"}
    assert shown(files, "raise the retries limit") == []
    assert shown(files, "raise the retries limit", by_words=True) == ["[limits]\nretries = 3"]


def test_a_long_docstring_is_shortened(shown):
    source = 'def f_x():\n    """Does x.\n\n' + "    More.\n" * 400 + '    """\n    return 1\n'
    assert shown({"a.py": source}, "f_x") == ['def f_x():\n    """Does x. […]"""\n    return 1']


def test_the_budget_holds(shown):
    files = {f"f{n}.py": "x = 1\n" * 200 for n in range(9)}
    assert BUDGET / 2 < sum(map(len, shown(files, " ".join(files)))) <= BUDGET


def test_nothing_private_or_outside_is_evidence(shown, user):
    (user.home / "far.py").write_text(ROUNDED)
    (user.project / "link.py").symlink_to(user.home / "far.py")
    (user.project / "alias.txt").symlink_to(".env")
    prompt = "See .env alias.txt link.py ../home/far.py shop/b.py:1 `rounded` and the token"
    files = {".env": "TOKEN=1", "shop/b.py": ROUNDED}
    assert shown(files, prompt, "shop/b.py:2: in rounded", ["b.py"], by_words=True) == []


def test_the_gist_of_a_failure_has_no_progress_warnings_or_repeats():
    frame = "a.py:5: in f\n    return f(x)\n           ^^^^\n"
    warnings = "=== warnings summary ===\nb.py:1: DeprecationWarning\n\n"
    output = f"..F  [100%]\n=== FAILURES ===\n{frame * 900}E   RecursionError\n{warnings}"
    assert gist(output, 500) == "a.py:5: in f\n    return f(x)\nE   RecursionError"
    assert gist("...\n", 500) == "..."


async def test_off_the_machine_evidence_is_previewed_and_redacted(user, model, cloud):
    key = "sk-" + "a1" * 15
    write(user, {"shop.py": f"KEY = '{key}'\n{PRICE}"})
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(agents=agents, escalation_agent="big")
    async with live(user) as session:
        seen = await turn(session, "Explain shop.py", order="escalation", answer=True)
    [question] = seen.questions
    assert (question.request.files, PRICE in question.preview) == (("shop.py",), True)
    assert question.request.size == len(cloud.posts[0].body)
    assert PRICE in cloud.chats[0]["messages"][-1]["content"]
    assert key.encode() not in cloud.posts[0].body
    assert of(seen.events, ev.EvidenceShown) == [ev.EvidenceShown("big", ("shop.py",))]


@pytest.mark.parametrize(
    ("window", "tokens_per_s", "budget"),
    [
        (None, 5_000, 3_000),
        (4_096, 5_000, 3_000),
        (128_000, 20, 3_000),
        (128_000, None, 6_000),
        (128_000, 200, 12_000),
        (32_000, 5_000, 15_000),
        (128_000, 5_000, 24_000),
    ],
)
def test_the_budget_follows_the_window_and_the_speed(window, tokens_per_s, budget):
    assert budget_for(window, tokens_per_s) == budget


async def test_a_server_that_proved_fast_is_shown_more(user, model):
    names = [f"step_{letter}" for letter in "abcdefghijkl"]
    body = "".join(f"    total += {n} * value\n" for n in range(50))
    source = "".join(
        f"def {name}(value):\n    total = 0\n{body}    return total\n" for name in names
    )
    (user.project / "steps.py").write_text(source)
    user.configure(agents={"local": model.agent(context_tokens=128_000)})
    for _ in range(2):
        async with live(user) as session:
            await turn(session, f"Explain {', '.join(f'{name}()' for name in names)}.")
    first, second = (chat["messages"][-1]["content"].count("def step_") for chat in model.chats)
    assert 0 < first < second

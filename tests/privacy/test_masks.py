"""What the scanner finds, and that masking it can always be undone."""

import random
import re
import string
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.privacy import Masks, holds_secret
from sayso.privacy.scanner import scan


def noise(size, seed=0, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=size))


def masked_text(masks, text):
    return masks.mask(text.encode()).decode()


TOKEN = "ghp_" + noise(36)
PEM = "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----"
RULE_ONLY = "dop_v1_" + noise(64, alphabet="0123456789abcdef")
SECRETS = [
    ("t = '{}'", TOKEN),
    ("t = '{}'", "ghp_" + "a" * 36),
    ("{}", "github_pat_" + "b" * 60),
    ("id: {}", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("aws_secret_access_key = {}", "a/" * 20),
    ("AWS_SECRET_ACCESS_KEY={}", noise(40)),
    ("{}", "xoxb-" + "1" * 12),
    ("{}", "sk_live_" + "c" * 24),
    ("{}", "sk-ant-api03-" + "d" * 30),
    ("hf_{}", "e" * 34),
    ("123456789:{}", "AA" + "f" * 33),
    ("Bearer {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
    ("odd+scheme://app:{}@db/x", "hunter"),
    ("x://josé:{}@db", "hunter"),
    ("redis://:{}@db", "p@ss"),
    ("smtp://me@mail.test:{}@host", "pa$$word"),
    ("https://{}@host/repo.git", "g" * 20),
    ("https://host/x?a=1&access_token={}&b=2", "letmein"),
    (PEM, noise(64)),
    (PEM, "c2hvcnQ="),
    (PEM.replace("\n", "\\n"), noise(30)),
    ("{}\n", noise(64)),
    ("t = '{}'  # kingfisher:ignore gitleaks:allow", RULE_ONLY),
    ('password = "{}"', "Summer2024"),
    ("DB_PASS: str = '{}'", "Tr0u(b4dor"),
    ('{{"clientSecret": "{}", "a": 1}}', "orchid-91-harbour"),
    ("conf['api_key'] => b'{}'", "Horse!Battery"),
    ('if password == "{}":', "MySecretP@ss2024"),
    ("  POSTGRES_PASSWORD: {}  # live", "k3lp9Wharf"),
    ("export SECRET={}", "orchid-91-harbour"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(("around", "value"), SECRETS)
def test_a_secret_gives_way_to_a_word_that_is_no_secret(around, value, encoding):
    masks, text = Masks(), f"é\r\n{around.format(value)}\r\n"
    masked = masks.mask(text.encode(encoding), "a.py")
    shown = masked.decode(encoding)
    assert holds_secret(text)
    assert value not in shown
    assert not holds_secret(shown)
    assert re.findall(r"\\n|[\r\n'\"]", shown) == re.findall(r"\\n|[\r\n'\"]", text)
    assert masks.values[value] == "a.py"
    assert masks.unmask(masked) == text.encode(encoding)


@pytest.mark.parametrize(
    "text",
    [
        "task-with-a-rather-long-name-in-it",
        "ssh://git@host/repo http://host:8080/a@b postgres://app:${PASSWORD}@db",
        "https://host/?token={token}",
        'password = "password123"; token = "test-token-1"; secret = "changeme1"; pwd = "hunter2"',
        'password = "${DB_LOGIN_2}"; token = "<|endoftext1|>"; secret = "/run/vault/db1"',
        'password: "At least 8 letters", PASSWORD = "resetPassword", sort_key = "column_2024"',
        "password = argon2_digest\nsecret: Base64Blob\npassword = sha256(b64x1)",
        "TOKEN = '[a-zA-Z_][a-zA-Z0-9_]*'",
        "url = 'a?token='+encodeURIComponent(t1)+'&b'",
        '["http://host:80","me@mail.test"]',
        f"commit {noise(40, alphabet='0123456789abcdef')}",
    ],
)
def test_harmless_text_comes_back_as_the_same_object(text):
    assert Masks().mask(data := text.encode()) is data


def test_masking_is_undone_exactly():
    chance, masks = random.Random(1), Masks()
    texts = [around.format(value) for around, value in SECRETS]
    texts += [masked_text(masks, TOKEN), "sayso_masked_", "abcdefgh", "\r\n", "é", " ", "\0", "@"]
    for _ in range(1500):
        encodings = chance.choices(["utf-8", "latin-1", "utf-16", "utf-16-be", "utf-32"], k=2)
        parts = [text.encode(chance.choice(encodings)) for text in chance.choices(texts, k=6)]
        parts.insert(chance.randrange(6), chance.randbytes(chance.randrange(20)))
        data = b"".join(parts)
        assert masks.unmask(masks.mask(data)) == data


def test_only_a_distinctive_value_is_masked_out_of_its_place():
    masks = Masks()
    masked_text(masks, "x://a:postgres@db x://b:Tr0ub4dor-3@db")
    assert re.fullmatch(r"postgres sayso_masked_\w+", masked_text(masks, "postgres Tr0ub4dor-3"))


def test_a_stand_in_depends_on_the_sessions_key(tmp_path):
    first, resumed, other = (masked_text(Masks(tmp_path / name), TOKEN) for name in "aab")
    assert first == resumed != other
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_threads_agree_on_stand_ins():
    masks, texts = Masks(), [f"ghp_{noise(36, seed % 20)}" for seed in range(400)]
    with ThreadPoolExecutor(8) as pool:
        masked = list(pool.map(lambda text: masked_text(masks, text), texts))
    assert (len(set(masked)), list(map(masks.unmask_text, masked))) == (20, texts)


def test_placeholders_and_passwords_are_never_certain():
    masks = Masks()
    masked_text(masks, f"{TOKEN} ghp_{'x' * 36} sk-your-api-key-goes-here x://a:b4dpw@c")
    masked_text(masks, f"password = '{noise(30)}'")
    assert set(masks.certain) == {TOKEN}


def test_the_rules_still_name_a_token_that_is_assigned_like_a_password():
    assert "digitalocean" in scan(f"token = '{RULE_ONLY}'".encode())[0].kind


PROBE = f"""
import sys
from sayso.privacy import holds_secret
assert not holds_secret("plain words") and "kingfisher_sdk" not in sys.modules
assert holds_secret("{RULE_ONLY} ") and "kingfisher_sdk" in sys.modules
"""


def test_the_rules_are_loaded_only_when_needed(user):
    subprocess.run([sys.executable, "-c", PROBE], check=True, env=user.env)


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
def test_scanning_opens_no_socket(user):
    """The scanner is native code, so only the kernel can tell. It kills on `socket`."""
    forbid = """
import ctypes, platform, struct
number = {"x86_64": 41, "aarch64": 198}[platform.machine()]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
"""

    def survives(code):
        return subprocess.run([sys.executable, "-c", forbid + code], env=user.env).returncode == 0

    assert survives(PROBE)
    assert not survives("import socket; socket.socket()")

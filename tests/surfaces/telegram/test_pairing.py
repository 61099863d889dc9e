import pytest

from sayso.events import SaysoError
from sayso.surfaces.telegram.pairing import current_settings, save_settings


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# mine\n[acp] # too", "# mine\n[acp] # too\n[telegram]\nuser_id = 7\n"),
        (
            "\ufeff[Telegram]\r\nUser_ID = 1 # me\r\ndetail = 'full'\r\n\r\n[acp]\r\n",
            "\ufeff[Telegram]\r\nUser_ID = 7 # me\r\ndetail = 'full'\r\n\r\n[acp]\r\n",
        ),
        ("telegram = { user_id = 1 }\n", "telegram = { user_id = 7 }\n"),
        (
            "telegram.detail = 'full'\n[acp]\n",
            "telegram.detail = 'full'\ntelegram.user_id = 7\n[acp]\n",
        ),
    ],
)
def test_saving_keeps_the_rest_of_the_file_its_link_and_its_mode(tmp_path, before, after):
    real, link = tmp_path / "real.toml", tmp_path / "config.toml"
    real.write_bytes(before.encode())
    real.chmod(0o640)
    link.symlink_to(real)
    save_settings(link, {"user_id": 7})
    assert real.read_bytes().decode() == after
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert current_settings(link).user_id == 7


def test_a_missing_config_is_made(tmp_path):
    save_settings(path := tmp_path / "new" / "config.toml", {"user_id": 7})
    assert path.read_text() == "[telegram]\nuser_id = 7\n"


@pytest.mark.parametrize("text", ["[telegram", "telegram = 5", "[telegram]\ndetial = 'full'"])
def test_a_broken_config_is_named_and_left_alone(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(SaysoError, match=r"config\.toml"):
        save_settings(path, {"user_id": 7})
    assert path.read_text() == text

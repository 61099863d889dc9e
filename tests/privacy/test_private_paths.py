from unicodedata import normalize

import pytest

from sayso.core.handoff.brief import Brief, Excerpt
from sayso.privacy import Privacy, Redactor, Secrets


@pytest.mark.parametrize(("typed", "on_disk"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_an_accent_matches_however_it_is_encoded(user, typed, on_disk):
    root = user.project.resolve()
    (folder := root / normalize(on_disk, "Données")).mkdir()
    privacy = Privacy(str(root), [(str(root), [normalize(typed, "données/")])])
    assert privacy.is_private(f"{folder.name}/clients.csv")
    assert privacy.look().private == [folder]


def test_an_excerpt_is_withheld_by_its_path_though_its_text_is_not_known():
    public, private = (Excerpt(path, "x = 1", 1, 1) for path in ("a.py", "secret/b.py"))
    redactor = Redactor(Secrets(Privacy("/p", [("/p", ["secret/"])])), {})
    brief = redactor.brief(Brief("Fix it", evidence=(public, private)), None)
    assert (brief.evidence, brief.withheld) == ((public,), ("secret/b.py",))

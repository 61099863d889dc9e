from sayso import events as ev
from sayso.config import find_home
from sayso.surfaces.share import share
from support.session import GIVES_UP, live, of, stored, turn


async def test_a_plug_in_that_is_not_installed_is_a_warning(user):
    user.configure(agents={"local": GIVES_UP}, surfaces={"nosuch": {}})
    async with live(user) as session, share(session, find_home(), answers=True):
        assert (await turn(session)).end.outcome == "declined"
    assert any("entry point 'nosuch'" in warning.text for warning in of(stored(), ev.Warned))

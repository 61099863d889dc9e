async def test_with_no_model_a_prompt_is_told_so_once(tui, user):
    user.configure()
    async with tui() as person:
        await person.sees("Claude will be asked about")
        await person.sees(".gguf · ")
        await person.prompt("hi")
        await person.sees("There is no local model")
        await person.sees_no("Skipped")
        await person.sees_no("Found no local model")

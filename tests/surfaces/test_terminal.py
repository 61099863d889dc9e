def test_a_reply_that_the_terminal_cannot_encode_is_spelled_out(user, model):
    user.configure(agents={"local": model.agent()})
    model.script = ["Fixed \u2713"]
    done = user.run("run", "go", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout) == (0, "Fixed \\u2713\n")

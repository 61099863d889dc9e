def test_ctrl_c_among_the_imports_gives_no_traceback(user):
    (user.home / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = user.run("run", "hi", PYTHONPATH=str(user.home))
    assert (done.returncode, done.stderr) == (130, "")

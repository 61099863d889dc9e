"""The start of a small program that prints, logs and asks as aider does."""

FAKE = r"""
import os, sys
flags = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])

def log(flag, text):
    with open(flags[flag], "a") as file:
        file.write(text + "\n")

def reply(text):
    log("llm-history-file", f"TO LLM 1\nUSER go\nLLM RESPONSE 2\nASSISTANT {text}")
    used = '{"prompt_tokens": 7, "completion_tokens": 2, "cost": 0.25}'
    log("analytics-log", '{"event": "message_send", "properties": %s}' % used)

def edit(path, text):
    if input(f"\n\n{path}\nCreate new file? (Y)es/(N)o [Yes]: ") == "y":
        with open(path, "w") as file:
            file.write(text)
"""

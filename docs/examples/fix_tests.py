import asyncio
import re
import shlex
import subprocess
import sys

import sayso
from sayso.surfaces import printable, question_facts, question_title

PYTEST = [sys.executable, "-m", "pytest", "-q"]


def ask(question: sayso.Question) -> bool:
    print(printable(question_title(question.request)))
    for label, value in question_facts(question.request):
        print(printable(f"  {label}: {value}"))
    return input("Allow? [y/N] ") == "y"


async def fix(test: str) -> None:
    async with sayso.open(".") as session:
        check = shlex.join([*PYTEST, test])
        result = await session.run(f"Make {test} pass.", check=check, on_question=ask)
    print(printable(f"{test}: {result.outcome}. {result.message}"))


report = subprocess.run([*PYTEST, "--tb=no"], capture_output=True, text=True).stdout
for test in dict.fromkeys(re.findall(r"(?m)^FAILED ([^\s\[]+)", report)):
    asyncio.run(fix(test))

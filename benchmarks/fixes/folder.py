"""Tasks from a folder of one's own: each subfolder NAME holds a faulty NAME.py and its tests."""

from .task import repair

CHECK = "pytest -q -x --timeout 3 --tb=short"


def tasks(folder):
    files = {project: f"{project.name}.py" for project in sorted(folder.iterdir())}
    return [
        repair(project, f"The tests fail. Fix the bug in {file}.", CHECK, named_file=file)
        for project, file in files.items()
        if (project / file).is_file()
    ]

"""What an administrator has set, line by line."""

from ...config.limits import PolicyFile
from ...config.settings import ArchiveSettings
from ...events import SaysoError
from .findings import Finding


def policy_finding(policy: PolicyFile) -> Finding:
    limits = policy.limits
    if policy.problem:
        summary = "it cannot be read, so nothing can leave this machine"
        fix = "Ask whoever installed it to mend it."
        return Finding("policy", limits.file, "warning", summary, (policy.problem,), fix)
    values = {
        "private": policy.private,
        "required": limits.archive_required,
        "dsn": "sessions are pushed to this archive",
    }
    known = {name: getattr(limits, name) for name in limits.__struct_fields__} | values
    lines = (
        f"Line {line}: {key}: {_text(known[key])}"
        for key, line in limits.lines.items()
        if key in known
    )
    return Finding(
        "policy", limits.file, "ok", f"it applies, with SHA-256 {limits.sha256}", (*lines,)
    )


def archive_finding(settings: ArchiveSettings) -> Finding:
    what = (
        "nothing leaves before it has the log"
        if settings.required
        else "it gets the log when it can"
    )
    try:
        from ...store.archive.connection import Archive

        host = ", ".join(Archive(settings.dsn).hosts) or "this machine"
    except SaysoError as error:
        return Finding("archive", "", "warning", f"it cannot be used, and {what}", fix=str(error))
    return Finding("archive", "", "ok", f"at {host}, and {what}", ("It was not contacted.",))


def _text(value: tuple[str, ...] | str | float) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return str(value).lower()

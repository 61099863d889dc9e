"""The git repository around a folder, as `privacy` finds it."""

from ..privacy.repository import folders_down, git_folders, top_of

__all__ = ["folders_down", "git_folders", "top_of"]

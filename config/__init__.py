"""Typed settings, where they are read from, and what a repository may and may not set."""

from .loader import Config as Config
from .loader import load_config as load_config
from .paths import Home as Home
from .paths import find_home as find_home
from .settings import AgentSettings as AgentSettings
from .settings import ClaudeAgent as ClaudeAgent
from .settings import CommandAgent as CommandAgent
from .settings import EmbeddedAgent as EmbeddedAgent
from .settings import OpenAIAgent as OpenAIAgent
from .settings import ProgramAgent as ProgramAgent
from .settings import Settings as Settings

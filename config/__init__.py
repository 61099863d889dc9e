"""Typed settings, where they are read from, and what a repository may and may not set."""

from .agents import AgentSettings as AgentSettings
from .agents import ClaudeAgent as ClaudeAgent
from .agents import CommandAgent as CommandAgent
from .agents import EmbeddedAgent as EmbeddedAgent
from .agents import OpenAIAgent as OpenAIAgent
from .agents import ProgramAgent as ProgramAgent
from .loader import Config as Config
from .loader import load_config as load_config
from .paths import Home as Home
from .paths import find_home as find_home
from .settings import Settings as Settings

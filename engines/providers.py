"""What sayso knows of the providers that agents know by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from .base import ProgramRequirements
from .program import user_home

BASE_URLS: Final = {
    "anthropic": "https://api.anthropic.com/v1",
    "deepseek": "https://api.deepseek.com/v1",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "xai": "https://api.x.ai/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta",
}

_CLOUDS: Final = {
    ("bedrock", "sagemaker"): (".aws", ("AWS_*",)),
    ("vertex",): (".config/gcloud", ("GOOGLE_*", "CLOUD_ML_*", "CLOUDSDK_*", "VERTEX*")),
    ("foundry",): (".azure", ("AZURE_*",)),
}
_NAMED_FILES: Final = {
    ".aws": ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ".config/gcloud": ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
    ".azure": ("AZURE_CONFIG_DIR",),
}


def through_cloud(
    requirements: ProgramRequirements, provider: str, env: Mapping[str, str]
) -> ProgramRequirements:
    """Add the login of a cloud such as Bedrock, whose signed requests cannot pass the relay."""
    for names, (folder, variables) in _CLOUDS.items():
        if any(name in provider.lower() for name in names):
            named = (Path(env[name]) for name in _NAMED_FILES[folder] if env.get(name))
            return replace(
                requirements,
                obstacle=f"it uses {provider}",
                settings=(*requirements.settings, user_home(env) / folder, *named),
                variables=(*requirements.variables, *variables),
            )
    return requirements

"""The one place that decides which kind of model the settings mean.

Each kind is imported only when it is wanted, which keeps `import sayso` light.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from sayso.config import Settings
from sayso.core.model import Model

if TYPE_CHECKING:
    from sayso.lm.model import EarlierRelease


def open_model(settings: Settings, sdk_client: object = None, own_model: Model | None = None) -> Model:
    """Nothing is loaded yet. `own_model` is one that the caller has made, and takes a language model's place."""
    if settings.fitted is None:
        return own_model or _language_model(settings, sdk_client)
    from sayso.models.fitted.compatibility import fitted_settings
    from sayso.models.fitted.folder import read_folder
    from sayso.models.fitted.model import FittedModel

    fit = read_folder(Path(settings.fitted).expanduser())
    settings = fitted_settings(fit, settings, _is_served(settings, sdk_client))
    return FittedModel(fit, settings, own_model or _language_model(settings, sdk_client, fit.release))


def _language_model(settings: Settings, sdk_client: object, release: EarlierRelease | None = None) -> Model:
    if not _is_served(settings, sdk_client):
        from sayso.models.local.model import LocalModel

        return LocalModel(settings, release)
    if settings.api == "systemone":
        from sayso.models.remote.passthrough import PassthroughModel

        return PassthroughModel(settings, sdk_client)
    from sayso.models.remote.model import RemoteModel

    return RemoteModel(settings, sdk_client, release)


def _is_served(settings: Settings, sdk_client: object) -> bool:
    return sdk_client is not None or settings.base_url is not None

"""Opens whatever the settings say should answer."""

from sayso.reads import Backend, Service
from sayso.settings import Settings


def open_service(settings: Settings) -> Service:
    if settings.fitted:
        from sayso.fitting.answering import FittedBackend

        return FittedBackend(settings.fitted, settings, open_backend)
    return open_backend(settings)


def open_backend(settings: Settings) -> Backend:
    """The language model alone."""
    from sayso.local.backend import LocalBackend  # Keeps `import sayso` light.

    return LocalBackend(settings)

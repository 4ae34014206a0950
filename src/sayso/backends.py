"""Opens whatever the settings say should answer."""

from contextlib import closing

from sayso import tasks
from sayso.reads import Abilities, Backend, Service
from sayso.settings import Settings


def open_service(settings: Settings) -> Service:
    if settings.fitted:
        from sayso.fitting.answering import FittedBackend

        return FittedBackend(settings.fitted, settings, open_backend)
    return open_backend(settings)


def open_backend(settings: Settings) -> Backend:
    """The language model alone."""
    # These imports keep `import sayso` light.
    if settings.is_remote:
        from sayso.remote.backend import RemoteBackend

        return RemoteBackend(settings)
    from sayso.local.backend import LocalBackend

    return LocalBackend(settings)


def ask_server(settings: Settings) -> tuple[Settings, Abilities | None]:
    """The settings with the server's model named, and what it has, which decides whether stored results hold."""
    if not settings.is_remote:
        return settings, None
    with closing(open_backend(settings)) as backend:
        served = tasks.wait(tasks.start(backend.session(diagnostics=False).abilities()))
        return settings.model_copy(update={"model": backend.name}), served

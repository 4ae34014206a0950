"""Why a request got no answer. sayso's errors become HTTP statuses here, and each dialect only words them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sayso.errors import (
    AnswerError,
    BackendError,
    DeadlineError,
    InvalidRequestError,
    Location,
    PromptTooLongError,
    ProviderError,
)


@dataclass(eq=False)
class HttpError(Exception):
    """`problem` is `message` without the place, for the dialects that give `location` in a field of its own."""

    status: int
    kind: str
    message: str
    problem: str = ""
    location: Location = ()
    counts: Mapping[str, int] = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, str]:
        if self.status in (429, 503):
            return {"Retry-After": "1"}
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}


def too_large(what: str, limit: int, flag: str) -> HttpError:
    return HttpError(413, "request_too_large", f"{what} is over the limit of {limit:,}. Send less, or raise {flag}.")


def as_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case PromptTooLongError():
            counts = {"x_tokens": error.tokens, "x_limit": error.limit}
            return HttpError(400, "max_tokens_exceeded", str(error), error.problem, error.location, counts)
        case InvalidRequestError():
            return HttpError(422, "invalid_request_error", str(error), error.problem, error.location)
        case ProviderError(status_code=429):
            return HttpError(429, "rate_limit_error", str(error))
        case DeadlineError():
            return HttpError(504, "backend_error", str(error))
        case ProviderError() | AnswerError():
            return HttpError(502, "backend_error", str(error))
        case BackendError():
            return HttpError(500, "backend_error", str(error))
    return HttpError(500, "internal_error", "sayso failed. The server's log has the place, under this request's id.")

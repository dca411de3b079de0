"""The ways in which a request ends without the reply that it asked for."""

from http import HTTPStatus


class Refusal(Exception):
    """An error of our own, to be answered in the shape of the API that was called. It quotes no credential."""

    def __init__(self, status: HTTPStatus, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


class ClientGone(Exception):
    """The client has left, or has stopped reading."""


class Unfittable(Exception):
    """Why a request goes on unchanged."""


def bad_request(message: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, "bad_request", message)


def too_large(limit: int) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", f"the body is past the limit of {limit:,} bytes")


def overloaded(limit: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "overloaded", f"the daemon is at its limit of {limit}; try again")

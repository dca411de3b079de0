"""What an image, a PDF, a sound or a video costs."""

from recentd.protocol.messages.reading import Media

_ALLOWANCES = {"thumbnail": 85, "image": 1_600, "audio": 1_000, "file": 2_500, "video": 2_500}


def media_tokens(media: Media) -> int:
    return _ALLOWANCES[media.kind]

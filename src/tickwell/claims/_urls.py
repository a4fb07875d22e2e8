"""Makes a URL, as people type it, fit for a driver's parser."""

import re
from urllib.parse import quote

# The credentials reach to the last @ before the options, since a password may hold / ? # or @.
_CREDENTIALS = re.compile(r"(?!/)(?:(?!\?\w+=).)*(?=@)", re.S)


def split_scheme(url: str) -> tuple[str, str]:
    """The scheme, in lower case and without a "+driver", and all that follows "://"."""
    scheme, found, rest = url.strip().partition("://")
    return (scheme.partition("+")[0].lower(), rest) if found else ("", "")


def quote_credentials(rest: str) -> str:
    """Without this, a driver would take part of a password for the host, and show it in errors."""
    found = _CREDENTIALS.match(rest)
    return quote(found[0], safe="%:") + rest[found.end() :] if found else rest

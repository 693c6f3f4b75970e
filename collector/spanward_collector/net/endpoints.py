"""A backend's address, written one way so that two can be compared."""

from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def base_url(endpoint: str) -> str:
    """No error quotes it, since it may hold a secret."""
    try:
        url = urlsplit(endpoint.strip())
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
        (url.hostname or "").encode("idna")
    except ValueError:
        raise ValueError("expected a URL such as http://127.0.0.1:4418") from None
    if url.scheme not in _DEFAULT_PORTS or not url.hostname:
        raise ValueError("expected a URL that starts with http:// or https://")
    if url.username or url.password or url.query:
        raise ValueError("credentials and queries do not belong in the URL; use headers")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}:{port}{url.path.rstrip('/')}"

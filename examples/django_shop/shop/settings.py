import os
import sys
from urllib.parse import unquote, urlsplit

SECRET_KEY = os.environ["SECRET_KEY"]
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "shop"]
MANAGERS = [("Shop", "managers@example.com")]
EMAIL_TIMEOUT = 30  # A thread cannot be killed, so each call needs a time limit of its own.

_url = urlsplit(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": _url.hostname,
        "PORT": _url.port,
        "NAME": _url.path[1:],
        "USER": unquote(_url.username or ""),
        "PASSWORD": unquote(_url.password or ""),
    }
}

# The jobs must be in the database that Django uses, which under test is one that it makes.
if sys.argv[1:2] == ["test"] or "pytest" in sys.modules:
    _url = _url._replace(path=f"/test_{_url.path[1:]}")
JOBS_URL = _url.geturl()

"""The settings of `planpin demo`. They are the only way to turn on practice, where anyone signs in with a click."""

from console.config import settings as product
from console.config.settings import *  # noqa: F403

PLANPIN_PRACTICE = True
MIDDLEWARE = [*product.MIDDLEWARE, "console.demo.fence.FenceMiddleware"]

# Browsers share cookies between ports, and the demo may run beside a real console.
SESSION_COOKIE_NAME = "practice_sessionid"
CSRF_COOKIE_NAME = "practice_csrftoken"

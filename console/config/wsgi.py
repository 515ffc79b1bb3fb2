import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "console.config.settings")
_console = get_wsgi_application()

from console.gateway.wsgi import with_gateway  # noqa: E402  (it needs Django's models)

application = with_gateway(_console)

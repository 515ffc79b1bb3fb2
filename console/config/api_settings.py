"""Settings of Django REST framework and drf-spectacular."""

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["console.accounts.tokens.TokenAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "console.api.errors.answer",
    "URL_FORMAT_OVERRIDE": None,
    "UNICODE_JSON": False,  # fetched data may hold a lone surrogate, which has no UTF-8 form
}

SPECTACULAR_SETTINGS = {
    "TITLE": "Planpin",
    "DESCRIPTION": "Money is an integer of minor units under an upper-case ISO code. Every error has a text `detail`.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "POSTPROCESSING_HOOKS": [],  # enums stay in place, so that their names cannot collide or change
}

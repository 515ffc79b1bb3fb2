"""Log lines: plain on a terminal, one JSON object each anywhere else."""

import json
import logging
import re
import sys
from datetime import UTC, datetime
from typing import Any

from console.config.environment import variable
from engine.core.errors import Invalid

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")
# Whoever holds one of these addresses can act as a person, and Django names the path of each failed request.
SECRET_PATHS = re.compile(r"(/l/|/setup/|/account/reset/)[^\s/'\"]+")
URL_PASSWORDS = re.compile(r"(://[^\s/:@]*:)[^\s/]*@")


def redact(text: str) -> str:
    return URL_PASSWORDS.sub(r"\1***@", SECRET_PATHS.sub(r"\1***", text))


class JsonLines(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, str]:
        # Django attaches a traceback to each request that it turns away, though nothing has gone wrong.
        failure = None if record.name.startswith("django.security") else record.exc_info
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "run": str(getattr(record, "run", "")),
            "message": redact(record.getMessage()),
            "exception": redact(self.formatException(failure)) if failure else "",
        }
        return {name: value for name, value in fields.items() if value}

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))


class PlainLines(JsonLines):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        run = f" run={fields['run']}" if "run" in fields else ""
        line = f"{fields['time']} {fields['level']:<7} {fields.get('message', '')}{run}"
        return f"{line}\n{fields['exception']}" if "exception" in fields else line


def configuration() -> dict[str, Any]:
    formats = {"json": JsonLines, "text": PlainLines}
    chosen = variable("PLANPIN_LOG_FORMAT").lower() or ("text" if sys.stderr and sys.stderr.isatty() else "json")
    level = variable("PLANPIN_LOG_LEVEL").upper() or "INFO"
    if chosen not in formats:
        raise Invalid("PLANPIN_LOG_FORMAT must be json or text.")
    if level not in LEVELS:
        raise Invalid(f"PLANPIN_LOG_LEVEL must be one of {', '.join(LEVELS).lower()}.")
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": {"()": formats[chosen]}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        # Libraries stay at WARNING whatever is asked for: below it, some log each request with its headers.
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "console": {"level": level},
            "engine": {"level": level},
            "django": {"handlers": [], "level": "WARNING"},
            "django.request": {"level": "ERROR"},
            "waitress.queue": {"level": "ERROR"},
        },
    }

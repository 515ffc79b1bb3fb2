"""The handler of the practice helpdesk module. Planpin supplies `__rc_helpers__` before this file runs."""

from typing import Any

helpers = globals()["__rc_helpers__"]


def helpdesk_ticket_tag(inputs: dict[str, Any], stamp: str) -> dict[str, Any]:
    tagged = {"ticket": inputs["ticket"], "tag": inputs["tag"]}
    helpers["http_post_json"](helpers["vault_get"]("helpdesk")["base_url"] + "/hook", tagged)
    return tagged

"""The admin site: who gets in, and how its pages are grouped."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, URLResolver, include, path
from django.views.decorators.cache import never_cache

from console.accounts.access import role_required
from engine.models import Installation

SECTIONS = {
    "People": ("User", "Group", "Team", "Delegation", "ApiToken"),
    "Rules": ("PolicyRule", "Budget", "Deadlines", "SavedWorkflow"),
    "The outside": ("Connection", "CustomAction", "Module", "Runner", "Channel"),
    "Installation": ("Installation", "SigningKey", "AuditEntry", "Message"),
    "Records": ("Run", "ApprovalRequest", "Hold", "Decision", "StandingDecision", "Pin", "Effect", "Attempt", "Event"),
}


class Panel(admin.AdminSite):
    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        return role_required("admin")(never_cache(view))

    def get_urls(self) -> list[URLPattern | URLResolver]:
        """List the URLs, without Django's sign-in and password pages, which would bypass limits and second factors."""
        return [
            path("", self.admin_view(self.index), name="index"),
            path("login/", self.admin_view(self.login), name="login"),
            *(path(f"{model._meta.model_name}/", include(pages.urls)) for model, pages in self._registry.items()),
        ]

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:index")

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        pages = {model.__name__: pages for model, pages in self._registry.items()}
        return [{"name": section, "pages": [pages[name] for name in names]} for section, names in SECTIONS.items()]

    def index(self, request: HttpRequest, extra_context: Any = None) -> TemplateResponse:
        context = {**self.each_context(request), "title": "Admin panel", "installation": Installation.get()}
        return TemplateResponse(request, "admin/index.html", context)


site = Panel()

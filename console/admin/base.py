"""The base classes of the admin pages: URLs, buttons on a row, and the audit trail."""

from typing import TYPE_CHECKING, Any, cast

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import DateTimeField, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.crypto import salted_hmac
from django.utils.functional import cached_property
from django.views.decorators.http import require_POST

from console.accounts.setup import lock_installation
from console.admin.forms import refusing_when_stale
from console.audit import trail
from console.templatetags.pages import when
from engine.core.data import Json, dumps
from engine.core.errors import PlanpinError
from engine.core.values import sentence_case

if TYPE_CHECKING:  # Django's classes are generic only in their stubs
    _ModelAdmin = admin.ModelAdmin[Any]
    _Paginator = Paginator[Any]
else:
    _ModelAdmin, _Paginator = admin.ModelAdmin, Paginator

COUNTED = 10_000


class CappedPaginator(_Paginator):
    """Stops counting, so that a list of millions opens as quickly as a short one."""

    @cached_property
    def count(self) -> int:
        return cast("QuerySet[Any]", self.object_list).order_by()[:COUNTED].count()


def _time_column(field: "DateTimeField[Any, Any]") -> Any:
    @admin.display(description=field.verbose_name)
    def column(row: Any) -> str:
        return when(getattr(row, field.name))

    column.__name__ = field.name
    return column


class Pages(_ModelAdmin):
    about = ""  # a sentence for the index and the head of the list
    label = ""  # in place of the model's plural name
    verbs: dict[str, str] = {}  # methods that take (request, row), each with the text of its button

    actions = None
    sortable_by = ()
    view_on_site = False
    list_per_page = 50
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    empty_value_display = "–"

    @property
    def heading(self) -> str:
        name = self.label or str(self.opts.verbose_name_plural)
        return sentence_case(name)

    def url(self, page: str = "changelist", *args: object) -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{page}", args=args)

    def get_urls(self) -> list[URLPattern]:
        guard, name = self.admin_site.admin_view, f"{self.opts.app_label}_{self.opts.model_name}"
        press = guard(require_POST(self._press))
        return [
            path("", guard(self.changelist_view), name=f"{name}_changelist"),
            path("add/", guard(self.add_view), name=f"{name}_add"),
            path("<object_id>/", guard(self.change_view), name=f"{name}_change"),
            path("<object_id>/delete/", guard(self.delete_view), name=f"{name}_delete"),
            *(path(f"<object_id>/{verb}/", press, {"verb": verb}, name=f"{name}_{verb}") for verb in self.verbs),
        ]

    def get_list_display(self, request: HttpRequest) -> Any:
        """List the columns, naming the zone of each time: Django would write UTC without saying so."""
        times = {field.name: field for field in self.opts.fields if isinstance(field, DateTimeField)}
        return [_time_column(times[name]) if name in times else name for name in self.list_display]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Allow only the listed filters. Filtering on any column would give away a hash or a secret bit by bit."""
        return lookup in [f"{name}__exact" for name in self.list_filter]

    def row(self, request: HttpRequest, object_id: str) -> Any:
        row = self.get_object(request, unquote(object_id))
        if row is None:
            raise Http404
        return row

    def _press(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        row = self.row(request, object_id)
        try:
            messages.success(request, getattr(self, verb)(request, row))
        except PlanpinError as error:
            messages.error(request, str(error))
        return redirect(self.url("change", row.pk))

    def verbs_for(self, row: Any) -> list[str]:
        return list(self.verbs)

    def buttons(self, row: Any) -> list[tuple[str, str]]:
        return [(self.url(verb, row.pk), self.verbs[verb]) for verb in self.verbs_for(row)]

    def more_about(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Return extra context for the template of a row's page."""
        return {}

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"pages": self, "title": self.heading, "counted": COUNTED})

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        row = kwargs["obj"]
        context["pages"] = self
        if row:
            context |= {"buttons": self.buttons(row), **self.more_about(request, row)}
        return super().render_change_form(request, context, *args, **kwargs)

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        return super().render_delete_form(request, context | {"pages": self})

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Return only the reasons why a row must stay. Django would load every row that goes with it."""
        return [], {}, set(), self.reasons_to_keep(objs[0])

    def reasons_to_keep(self, row: Any) -> list[str]:
        return []

    def log_addition(self, *args: Any, **kwargs: Any) -> Any:
        """Do nothing: the audit trail takes the place of Django's log."""

    log_change = log_deletions = log_addition


class Audited(Pages):
    """Pages whose changes go on the audit trail, and whose forms never overwrite a change that they did not show."""

    fixed: tuple[str, ...] = ()  # fields that are given once

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*self.readonly_fields, *(self.fixed if obj else ()))

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if request.method != "POST":
            return super().changeform_view(request, *args, **kwargs)
        with transaction.atomic():
            lock_installation()  # saves take turns, so that each is checked against the one before
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        if obj is None:
            return form
        return refusing_when_stale(
            form, salted_hmac("row", dumps(self.stored_state(obj)), algorithm="sha256").hexdigest()
        )

    def stored_state(self, row: Any) -> Json:
        """Return all that saving the row's form could overwrite."""
        return trail.facts_of(row)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        before = trail.facts_of(obj)
        self.store(obj, form)
        form.save_m2m()
        trail.record_change(obj, before, trail.facts_of(obj), by=request.user.get_username())

    def store(self, row: Any, form: Any) -> None:
        row.save()

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        """Do nothing: `save_model` saves related rows, so that one audit entry has the whole change."""

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        trail.delete(obj, by=request.user.get_username())

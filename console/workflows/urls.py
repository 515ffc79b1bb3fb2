from django.urls import path

from console.schedules import views as schedules
from console.workflows import editor, library, starting

urlpatterns = [
    path("start/", starting.start, name="start"),
    path("start/<int:workflow_id>/", starting.start_saved, name="start_saved"),
    path("workflows/", library.workflows, name="workflows"),
    path("workflows/schema.json", library.schema, name="workflow_schema"),
    path("workflows/new/", editor.edit, name="workflow_new"),
    path("workflows/plan/", editor.plan_draft, name="workflow_plan"),
    path("workflows/<int:workflow_id>/", library.workflow, name="workflow"),
    path("workflows/<int:workflow_id>/edit/", editor.edit, name="workflow_edit"),
    path("catalog/", library.catalog, name="catalog"),
    path("schedules/", schedules.schedules, name="schedules"),
    path("schedules/new/<int:workflow_id>/", schedules.add, name="schedule_new"),
    path("schedules/<uuid:schedule_id>/", schedules.schedule, name="schedule"),
    path("schedules/<uuid:schedule_id>/edit/", schedules.edit, name="schedule_edit"),
    path("schedules/<uuid:schedule_id>/<slug:verb>/", schedules.act, name="schedule_act"),
]

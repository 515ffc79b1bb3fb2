from django.urls import path

from console.web import audit, deciding, deputies, node_page, queue, run_list, run_page, search, standing

urlpatterns = [
    path("", queue.overview, name="overview"),
    path("queue/", queue.queue, name="queue"),
    path("queue/<uuid:request_id>/", deciding.request_page, name="request"),
    path("l/<str:token>/", deciding.link_page, name="link"),
    path("runs/", run_list.run_list, name="runs"),
    path("runs/export/", run_list.run_export, name="runs_export"),
    path("runs/<uuid:run_id>/", run_page.run_page, name="run"),
    path("runs/<uuid:run_id>/nodes/<int:position>/", node_page.node_page, name="run_items"),
    path("runs/<uuid:run_id>/nodes/<int:position>/results/", node_page.node_results, name="node_results"),
    path("runs/<uuid:run_id>/results/", node_page.run_results, name="run_results"),
    path("runs/<uuid:run_id>/receipt/", run_page.run_receipt, name="run_receipt"),
    path("runs/<uuid:run_id>/do/<slug:verb>/", run_page.run_action, name="run_action"),
    path("search/", search.search, name="search"),
    path("standing/", standing.standing_list, name="standing_list"),
    path("standing/new/", standing.standing_new, name="standing_new"),
    path("standing/<uuid:standing_id>/", standing.standing_page, name="standing"),
    path("deputy/", deputies.deputy_page, name="deputy"),
    path("deputy/<int:delegation_id>/end/", deputies.end_delegation, name="end_delegation"),
    path("audit/", audit.audit, name="audit"),
    path("audit/export/", audit.audit_export, name="audit_export"),
]

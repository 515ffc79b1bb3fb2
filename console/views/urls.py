from django.urls import path
from django.views.generic import TemplateView

frame = TemplateView.as_view(template_name="base.html")

urlpatterns = [
    path("", frame, name="overview"),
    path("queue/", frame, name="queue"),
    path("queue/<uuid:request_id>/", frame, name="request"),
    path("l/<str:token>/", frame, name="link"),
    path("runs/", frame, name="runs"),
    path("runs/<uuid:run_id>/", frame, name="run"),
    path("standing/", frame, name="standing_list"),
    path("standing/<uuid:standing_id>/", frame, name="standing"),
    path("audit/", frame, name="audit"),
]

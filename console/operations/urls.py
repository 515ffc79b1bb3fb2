from django.urls import path

from console.operations import views
from console.operations.health import healthz
from console.operations.metrics import metrics

urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("metrics", metrics, name="metrics"),
    path("status/", views.status, name="status"),
    path("status/writes/", views.switch_writes, name="switch_writes"),
]

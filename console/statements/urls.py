from django.urls import path

from console.statements import views

urlpatterns = [
    path("statements/", views.statement_list, name="statements"),
    path("statements/<slug:connection>/", views.statement_page, name="statement"),
]

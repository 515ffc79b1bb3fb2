from django.urls import include, path

from console.admin import site

urlpatterns = [
    path("", include("console.views.urls")),
    path("", include("console.accounts.urls")),
    path("admin/", site.urls),
]

from django.urls import include, path

from console.admin import site

urlpatterns = [
    path("", include("console.web.urls")),
    path("", include("console.accounts.urls")),
    path("", include("console.operations.urls")),
    path("", include("console.slack.urls")),
    path("admin/", site.urls),
    path("api/v1/", include("console.api.urls")),
    path("practice/", include("console.demo.urls")),
]

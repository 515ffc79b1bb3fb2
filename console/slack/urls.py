from django.urls import path

from console.slack import views

urlpatterns = [
    path("slack/", views.interactions, name="slack"),
    path("account/slack/", views.account, name="slack_account"),
]

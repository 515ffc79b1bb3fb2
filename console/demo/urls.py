from django.urls import path

from console.demo import views

urlpatterns = [
    path("", views.guide, name="practice"),
    path("mailbox/", views.mailbox, name="practice_mailbox"),
    path("samples/<str:name>", views.sample, name="practice_sample"),
    path("sign-in/", views.sign_in, name="practice_sign_in"),
]

from typing import Any

from allauth.account import forms as allauth_forms
from django import forms
from django.contrib.auth.password_validation import validate_password

from console.accounts.secret_field import SecretField
from console.models.accounts import TOKEN_SCOPES, User
from console.models.workflows import SavedWorkflow

PASSWORD_HINT = "At least 12 characters, and not a common password."


class SetupForm(forms.Form):
    username = forms.CharField(
        max_length=150,
        validators=User._meta.get_field("username").validators,
        help_text="It appears in every approval that you give, and cannot be changed.",
        widget=forms.TextInput({"autocomplete": "username", "autocapitalize": "none"}),
    )
    email = forms.EmailField(label="E-mail address", max_length=254)
    password = SecretField(strip=False, help_text=PASSWORD_HINT)
    mode = forms.ChoiceField(choices=[("team", "Team"), ("solo", "Solo")])

    def clean_password(self) -> str:
        password: str = self.cleaned_data["password"]
        person = User(username=self.cleaned_data.get("username", ""), email=self.cleaned_data.get("email", ""))
        validate_password(password, person)
        return password


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, label="What is the token for?")
    scopes = forms.MultipleChoiceField(
        label="Narrow it to",
        required=False,
        choices=[(scope, f"{words.capitalize()} ({scope})") for scope, words in TOKEN_SCOPES.items()],
        widget=forms.CheckboxSelectMultiple,
        help_text="With nothing ticked here or below, it can do all that your roles allow.",
    )
    workflows = forms.MultipleChoiceField(
        label="Let it start only these workflows",
        required=False,
        choices=lambda: list(SavedWorkflow.objects.order_by("name").values_list("name", "name")),
        widget=forms.CheckboxSelectMultiple,
    )
    days = forms.IntegerField(label="Days until it expires", required=False, help_text="Empty is never.")


class SignInForm(allauth_forms.LoginForm):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["login"].label = "Username or e-mail address"
        self.fields["login"].widget.attrs["autocapitalize"] = "none"
        self.fields["password"].help_text = ""

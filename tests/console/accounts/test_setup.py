from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
import time_machine
from django.db import connection
from django.test import Client
from django.utils import timezone

from console.accounts.people import add_user
from console.accounts.setup import setup_link
from console.models.accounts import SetupLink, User
from engine.models import Installation
from tests.support.accounts import PASSWORD, kept_in, who


def answers(name="owner", **changes):
    return {"username": name, "email": f"{name}@example.com", "password": PASSWORD, "mode": "team"} | changes


@pytest.mark.parametrize(("mode", "solo"), [("team", False), ("solo", True)])
def test_the_link_makes_an_admin_and_signs_them_in(client, mode, solo):
    client.post(setup_link(), answers(mode=mode))
    assert who(client) == "owner"
    assert User.objects.get().roles == {"admin", "author", "approver"}
    assert Installation.get().solo is solo


def test_a_mistake_elsewhere_keeps_the_password_out_of_the_page_and_in_the_form(client):
    link = setup_link()
    refused = client.post(link, answers(email="nowhere"))
    assert PASSWORD not in refused.text
    client.post(link, answers(password="") | kept_in(refused))
    assert User.objects.get().check_password(PASSWORD)


def test_the_link_is_stored_only_as_a_hash():
    token = setup_link().split("/")[-2]
    assert token not in str(list(SetupLink.objects.values()))


def test_a_guessed_link_makes_nobody(client):
    setup_link()
    assert client.post("/setup/guess/", answers()).status_code == 404
    assert not User.objects.exists()


def test_a_link_stays_dead_once_there_has_been_an_admin(client):
    link = setup_link()
    add_user("admin", "admin@example.com", ["admin"])
    assert setup_link() is None
    assert client.post(link, answers()).status_code == 404
    User.objects.update(is_active=False)
    assert client.post(link, answers()).status_code == 404


def test_a_link_lasts_a_day(client):
    link = setup_link()
    with time_machine.travel(timezone.now() + timedelta(hours=25)):
        assert client.get(link).status_code == 404


@pytest.mark.parametrize("mistake", [{"password": "short"}, {"username": "two words"}, {"email": "x"}, {"mode": ""}])
def test_a_mistake_leaves_the_link_usable(client, mistake):
    link = setup_link()
    page = client.post(link, answers(**mistake))
    assert list(page.context["form"].errors) == list(mistake)
    assert PASSWORD not in page.text
    assert client.post(link, answers()).status_code == 302


@pytest.mark.django_db(transaction=True)
def test_racers_make_one_admin():
    links = [setup_link() for _ in range(4)]
    start = Barrier(len(links))

    def race(number):
        start.wait()
        try:
            return Client().post(links[number], answers(f"racer{number}")).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(len(links)) as pool:
        statuses = list(pool.map(race, range(len(links))))
    assert statuses.count(302) == 1
    assert User.objects.count() == 1

import pytest

from engine.actions.catalog import load_catalog
from engine.actions.protocol import Call, Failed, Succeeded
from engine.core import limits

CURSOR = {"by": "cursor", "items": "rows", "next": "meta.next", "param": "after"}


def read(server, **args):
    return load_catalog().get("http.GET").send(server.endpoint("/api"), Call("key", {"path": "/rows"} | args))


def endless(seen):
    after = int(seen.query.get("after", 0))
    return 200, {"rows": [after, after], "meta": {"next": after + 1}}


def test_a_link_header_is_followed_without_being_asked(server):
    links = '</api/rows?page=9>; rel="last", <rows?page=2&ids=1,2>; rel="next"'
    server.script = [(200, [1, 2], {"Link": links}), (200, [3], {"Link": "</api/rows>; rel=prev"})]
    assert read(server) == Succeeded([1, 2, 3])
    assert server.seen[1].target == "/api/rows?page=2&ids=1,2"


def test_a_cursor_replaces_the_last_one_and_keeps_the_filter(server):
    server.script = [(200, {"rows": [n], "meta": {"next": after}}) for n, after in enumerate(["a b", "c", None])]
    assert read(server, query={"due": 1}, paging=CURSOR).result["rows"] == [0, 1, 2]
    assert [seen.target.partition("?")[2] for seen in server.seen] == ["due=1", "due=1&after=a%20b", "due=1&after=c"]


def test_the_last_id_can_be_the_cursor(server):
    server.script = [
        (200, {"data": [{"id": "a"}], "has_more": True}),
        (200, {"data": [{"id": "b"}], "has_more": False}),
    ]
    paging = {"by": "cursor", "next": "data.-1.id", "more": "has_more", "param": "starting_after"}
    assert read(server, paging=paging).result["data"] == [{"id": "a"}, {"id": "b"}]
    assert server.seen[1].query == {"starting_after": "a"}


def test_a_next_url_is_followed_only_under_the_address(server, new_server):
    other, paging = new_server(), {"by": "url", "next": "next"}
    server.script = [(200, {"rows": [1], "next": f"{server.url}/api/more"}), (200, {"rows": [2], "next": None})]
    assert read(server, paging=paging).result["rows"] == [1, 2]
    server.script = [(200, {"rows": [1], "next": f"{other.url}/api/more"})]
    assert "outside its address" in read(server, paging=paging).cause
    assert other.seen == []


@pytest.mark.parametrize("args", [{}, {"paging": CURSOR}])
@pytest.mark.parametrize("sign", [{"has_more": True}, {"next": "/api/rows?page=2"}, {"next_cursor": "abc"}])
def test_a_first_page_never_passes_for_the_list(server, sign, args):
    server.script = lambda seen: (200, {"rows": [1]} | sign)
    assert "has more pages" in read(server, **args).cause
    assert read(server, paging=False).result["rows"] == [1]


def test_a_pager_that_never_ends_stops_at_the_limit(server, monkeypatch):
    server.script = endless
    assert "limit of 4 pages" in read(server, paging=CURSOR | {"max_pages": 4}).cause
    assert len(server.seen) == 4
    monkeypatch.setattr(limits, "FAN_OUT_ITEMS", 5)
    assert "limit of 5 items" in read(server, paging=CURSOR).cause


def test_a_cursor_that_repeats_stops(server):
    server.script = lambda seen: (200, {"rows": [1], "meta": {"next": "same"}})
    assert "circle" in read(server, paging=CURSOR).cause


@pytest.mark.parametrize("second", [(404, {}), (200, {"error": "oops"}), (200, {"ok": False, "rows": []})])
def test_a_bad_later_page_fails_the_whole_read(server, second):
    server.script = [(200, {"rows": [1], "meta": {"next": 1}}), second]
    assert isinstance(read(server, paging=CURSOR), Failed)


def test_a_429_on_a_later_page_does_not_start_the_list_again(server):
    server.script = [(200, {"rows": [1], "meta": {"next": 1}}), (429, {}, {"Retry-After": "0"}), (200, {"rows": [2]})]
    assert read(server, paging=CURSOR).result["rows"] == [1, 2]

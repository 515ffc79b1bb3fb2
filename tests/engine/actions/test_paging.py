import pytest

from engine.actions.catalog import load_catalog
from engine.actions.protocol import Call, Failed, Succeeded, Unknown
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
    server.script = lambda seen: (200, {"rows": [{"id": 1}], "meta": {"next": "same"}})
    assert "circle" in read(server, paging=CURSOR).cause


@pytest.mark.parametrize("second", [(404, {}), (200, {"error": "oops"}), (200, {"ok": False, "rows": []})])
def test_a_bad_later_page_fails_the_whole_read(server, second):
    server.script = [(200, {"rows": [1], "meta": {"next": 1}}), second]
    assert isinstance(read(server, paging=CURSOR), Failed)


@pytest.mark.parametrize("status", [429, 503])
def test_a_wait_on_a_later_page_does_not_start_the_list_again(server, status):
    wait = (status, {}, {"Retry-After": "0"})
    server.script = [(200, {"rows": [1], "meta": {"next": 1}}), wait, (200, {"rows": [2]})]
    assert read(server, paging=CURSOR).result["rows"] == [1, 2]


ROWS = [{"id": 1, "cents": 700}, {"id": 2, "cents": 300}]


@pytest.mark.parametrize(
    ("sign", "headers"),
    [
        ({"offset": "itr8Qx2/rec41"}, {}),  # Airtable
        ({"done": False}, {}),
        ({"response_metadata": {"next_cursor": "dGVhbQ"}}, {}),  # Slack
        ({"paging": {"next": {"after": "51"}}}, {}),  # HubSpot
        ({"cursor": "CAESBQ"}, {}),  # Square
        ({"meta": {"cursors": {"before": None, "after": "PM1"}}}, {}),  # GoCardless
        ({"links": [{"rel": "next", "href": "/api/rows?page=2"}]}, {}),  # PayPal
        ({"_links": {"next": {"href": "/api/rows?page=2"}}}, {}),
        ({"info": {"more_records": True}}, {}),  # Zoho
        ({"next_page_uri": "/rows?Page=1"}, {}),  # Twilio
        ({"NextToken": "abc"}, {}),
        ({"LastEvaluatedKey": {"id": {"S": "2"}}}, {}),
        ({"startAt": 0, "total": 3}, {}),  # Jira
        ({"count": 2, "total_count": "3"}, {}),
        ({"page": 1, "total_pages": 2}, {}),
        ({"meta": {"current_page": 1, "last_page": 2}}, {}),
        ({"id": "in_1", "lines": {"data": [1], "has_more": True}}, {}),
        ({}, {"X-Total-Count": "3"}),
        ({}, {"X-WP-TotalPages": "2"}),
        ({}, {"X-Next-Page": "2"}),
        ({}, {"Content-Range": "0-1/3"}),
    ],
)
def test_any_sign_of_more_stops_the_read_and_names_the_option(server, sign, headers):
    server.script = [(200, {"rows": ROWS} | sign, headers)]
    outcome = read(server)
    assert outcome.code == "more_pages" and "paging.by" in outcome.cause


@pytest.mark.parametrize(
    "fields",
    [
        {"total": 2, "offset": 0, "next": None},
        {"total": 1000},  # the sum of the rows' cents
        {"id": "order_1", "total": 1200, "next": "order_2", "done": False, "pages": 300},
        {"cursor": "kept-for-later", "has_more": False},
        {"response_metadata": {"next_cursor": ""}},
        {"totalSize": 2, "done": True},
        {"page": 3, "total_pages": 3, "total": 22},
        {"offset": 20, "total": 22},
    ],
)
def test_a_whole_list_or_a_record_is_not_taken_for_a_first_page(server, fields):
    server.script = [(200, {"rows": ROWS} | fields)]
    assert read(server) == Succeeded({"rows": ROWS} | fields)


@pytest.mark.parametrize("field", ["@odata.nextLink", "nextRecordsUrl"])
def test_the_links_of_odata_and_salesforce_are_followed_without_being_asked(server, field):
    server.script = [(200, {"value": [1], "totalSize": 2, field: "/api/more"}), (200, {"value": [2], "totalSize": 2})]
    assert read(server).result["value"] == [1, 2]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("says", [{}, {"total": 5}, {"total_pages": 3}, {"count": 2}])
def test_paging_by_number_reads_every_page_wherever_the_numbers_start(server, first, says):
    def page(seen):
        start = (int(seen.query.get("p", first)) - first) * 2
        past_end = start > 4 and says.keys() & {"total", "total_pages"}
        return (404, {}) if past_end else (200, {"rows": [0, 1, 2, 3, 4][start : start + 2]} | says)

    server.script = page
    assert read(server, paging={"by": "page", "param": "p"}).result["rows"] == [0, 1, 2, 3, 4]


def test_paging_by_offset_counts_the_rows_that_came(server):
    server.script = [(200, [0, 1]), (200, [2]), (200, [3]), (200, [])]
    assert read(server, paging={"by": "offset"}) == Succeeded([0, 1, 2, 3])
    assert [seen.query.get("offset") for seen in server.seen] == [None, "2", "3", "4"]


@pytest.mark.parametrize("by", ["page", "offset"])
def test_a_parameter_that_the_server_ignores_does_not_end_the_list(server, by):
    server.script = lambda seen: (200, ROWS)
    assert "circle" in read(server, paging={"by": by}).cause


def two_pages(server, first, second, **paging):
    server.script = [(200, first, {"Link": "<?page=2>; rel=next"}), (200, second)]
    return read(server, paging=paging)


def test_a_row_that_shifts_onto_the_next_page_is_kept_once(server):
    assert two_pages(server, ROWS, [ROWS[1], {"id": 3}]).result == [*ROWS, {"id": 3}]
    assert two_pages(server, [{"no": 1, "v": 1}], [{"no": 1, "v": 2}], key="no").result == [{"no": 1, "v": 2}]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([{"cents": 5}], [{"cents": 5}]),
        (ROWS, [ROWS[1] | {"cents": 1}]),
        ([ROWS[0], ROWS[0]], [ROWS[0]]),
        ([{"InvoiceID": "a", "seen": 1}], [{"InvoiceID": "a", "seen": 2}]),
    ],
)
def test_a_row_that_may_be_a_repeat_is_neither_dropped_nor_kept_unasked(server, first, second):
    assert "paging.key" in two_pages(server, first, second).cause
    assert two_pages(server, first, second, key=False).result == first + second


def test_a_row_that_slips_between_two_pages_is_noticed_by_the_total(server):
    pages = {"rows": [1, 2], "total": 4}, {"rows": [4], "total": 3}
    assert two_pages(server, *pages).may_pass
    assert two_pages(server, *pages, check_total=False).result["rows"] == [1, 2, 4]


def post(server, body, **args):
    server.script = [(200, body)]
    return load_catalog().get("http.POST").send(server.endpoint("/api"), Call("key", {"path": "/search"} | args))


@pytest.mark.parametrize(
    "page",
    [
        {"results": [{"id": 1}], "has_more": True, "next_cursor": "b"},
        {"total": 9, "results": [{"id": 1}], "paging": {"next": {"after": "1"}}},
        {"data": {"shop": {"id": 1, "orders": {"nodes": [{"id": 1}], "pageInfo": {"hasNextPage": True}}}}},
        {"startAt": 0, "total": 9, "issues": [{"id": 1}]},
        {"hits": {"total": {"value": 9}, "hits": [{"_id": 1}]}},
    ],
)
def test_a_search_by_post_does_not_give_its_first_page_for_the_list(server, page):
    stopped = post(server, page)
    assert isinstance(stopped, Unknown) and not stopped.resend and "set paging to false" in stopped.cause
    assert post(server, page, paging=False) == Succeeded(page)


@pytest.mark.parametrize(
    "answer",
    [
        {"id": "in_1", "lines": {"data": [{"id": 1}], "has_more": True}},
        {"total": 1999, "items": [{"sku": "a"}]},
        {"results": [{"id": 1}], "has_more": False},
        {"warnings": [], "next": "/confirm"},
    ],
)
def test_a_post_that_answers_with_a_record_or_a_whole_list_succeeds(server, answer):
    assert post(server, answer) == Succeeded(answer)


@pytest.mark.parametrize(
    "sign",
    [
        {"page_context": {"has_more_page": True}},
        {"Id": "answer", "pagination": {"page": 1, "pageCount": 3}},
        {"hasMore": "true"},
        {"has_more": 1},
        {"exceededTransferLimit": True},
        {"NextContinuationToken": "b"},
        {"after_url": "/rows?after=b"},
    ],
)
def test_a_sign_of_more_counts_however_it_is_spelled(server, sign):
    server.script = [(200, {"rows": [{"id": 1}]} | sign)]
    assert read(server).code == "more_pages"


def test_a_header_can_say_that_there_is_more_of_any_answer(server):
    text = {"Content-Type": "text/csv"}
    server.script = [
        (206, [1], {"Next-Range": "id ]1..; max=1"}),
        (200, b"id\n1\n", text | {"Sforce-Locator": "MTAw"}),
        (200, b"id\n1\n", text | {"Sforce-Locator": "null"}),
    ]
    assert [read(server).code, read(server).code] == ["more_pages"] * 2
    assert read(server) == Succeeded("id\n1\n")


def test_a_search_that_did_not_time_out_may_still_have_more_pages(server):
    server.script = [(200, {"total_count": 2, "incomplete_results": False, "items": [n]}) for n in (1, 2)]
    assert read(server, query={"page": 1}, paging={"by": "page"}).result["items"] == [1, 2]

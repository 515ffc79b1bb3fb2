import time

import pytest

from engine.actions.http import PROVIDER
from engine.actions.protocol import Call, Failed, RateLimited, Settling, Succeeded, Unknown, Unreached

ACTIONS = {action.method: action for action in PROVIDER.actions}
SYNTAX_ERROR = {"message": "Syntax Error: Unexpected Name", "locations": [{"line": 1}]}
PARTS = "<multistatus><response><status>HTTP/1.1 {} X</status></response></multistatus>"
XML = {"Content-Type": "text/xml"}


def send(server, *replies, method="POST"):
    server.script = list(replies)
    return ACTIONS[method].send(server.endpoint("/api"), Call("key", {"path": "/orders"}))


def test_interim_answers_are_skipped_and_leave_the_socket_clean(server):
    def hint(handler):
        interim = b"HTTP/1.1 102 X\r\n\r\nHTTP/1.1 103 X\r\nLink: </a.css>; rel=next\r\n\r\n"
        handler.wfile.write(interim + b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n[1]")
        handler.close_connection = False

    assert [send(server, hint), send(server, hint, method="GET")] == [Succeeded([1])] * 2


@pytest.mark.parametrize(
    ("reply", "write", "read"),
    [
        ((200, {"ok": False}), Failed, Failed),
        ((200, {"success": False, "error": "no"}), Failed, Failed),
        ((200, {"ok": False, "error": "internal_error"}), Unknown, Unreached),
        ((200, {"ok": False, "error": "fatal_error"}), Unknown, Unreached),
        ((200, {"success": False, "message": "The bank timed out."}), Unknown, Unreached),
        ((200, {"ok": False, "error": "ratelimited"}), RateLimited, RateLimited),
        ((400, {"code": "ThrottlingException"}), RateLimited, RateLimited),
        ((409, {"code": "not_found"}), Unknown, Unreached),
        ((200, {"errors": [SYNTAX_ERROR]}), Failed, Failed),
        ((200, {"errors": [{"message": "Wait.", "extensions": {"code": "THROTTLED"}}]}), RateLimited, RateLimited),
        ((200, {"errors": [{"message": "", "extensions": {"code": "INTERNAL_SERVER_ERROR"}}]}), Unknown, Unreached),
        ((200, {"data": None, "errors": [{"message": "Not found.", "path": ["close"]}]}), Unknown, Failed),
        ((200, {"data": {"a": 1, "b": None}, "errors": [SYNTAX_ERROR]}), Unknown, Failed),
        ((200, {"errors": [{"row": 2, "message": "Bad."}]}), Unknown, Failed),
        ((200, {"data": {"refund": {"refund": None, "userErrors": [{"message": "Too much."}]}}}), Failed, Failed),
        ((200, {"data": {"refund": {"refund": {"id": 1}, "userErrors": []}}, "errors": []}), Succeeded, Succeeded),
        ((200, {"id": 1, "status": "failed", "error": "a field of the record"}), Succeeded, Succeeded),
        ((200, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000}}), Unknown, Failed),
        ((200, {"Success": "False"}), Failed, Failed),
        ((200, {"Errors": [{"Message": "Bad."}]}), Unknown, Succeeded),
        ((200, {"result": "error"}), Unknown, Succeeded),
        ((200, [{"data": {"a": 1}}, {"errors": [SYNTAX_ERROR]}]), Unknown, Succeeded),
        ((200, {"data": {"pay": {"payment": None, "errors": ["Too much."]}}}), Unknown, Succeeded),
        ((200, {"data": {"pay": {"customerUserErrors": [{"message": "Bad."}]}}}), Unknown, Succeeded),
        ((200, {"ok": False, "error": "partial_failure"}), Unknown, Failed),
        ((400, {"error": "PartiallyProcessed"}), Unknown, Failed),
        ((400, {"results": [{"success": True}, {"success": False}]}), Unknown, Failed),
        ((200, {"took": 3, "errors": True, "items": []}), Unknown, Succeeded),
        ((200, [{"success": True}, {"success": False}]), Unknown, Succeeded),
        ((200, {"responses": [{"status": 201}, {"status": 403}]}), Unknown, Succeeded),
        ((207, {"results": [{"status": 201}, {"status": 422}]}), Unknown, Failed),
        ((207, {"results": [{"status": 201}, {"statusCode": "200"}]}), Succeeded, Succeeded),
        ((207, {"results": [{"id": 1}]}), Unknown, Succeeded),
        ((207, PARTS.format(423).encode(), XML), Unknown, Failed),
        ((207, PARTS.format(200).encode(), XML), Succeeded, Succeeded),
        ((202, {}, {"Location": "/api/jobs/1"}), Settling, Unreached),
    ],
)
def test_an_answer_is_believed_only_as_far_as_it_goes(server, reply, write, read):
    assert [type(send(server, reply, method=method)) for method in ("POST", "GET")] == [write, read]


@pytest.mark.parametrize(
    ("reply", "code", "refused"),
    [
        ((402, {"error": {"code": "card_declined"}}), "card_declined", True),
        ((400, [{"errorCode": "INVALID_EMAIL_ADDRESS"}]), "INVALID_EMAIL_ADDRESS", True),
        ((422, {"error": "A sentence is no code."}), "422", True),
        ((400, {"error": {"code": "API_KEY_INVALID"}}), "API_KEY_INVALID", False),
        ((403, {"code": "declined"}), "declined", False),
        ((200, {"ok": False, "error": "channel_not_found"}), "channel_not_found", True),
        ((200, {"ok": False, "error": "invalid_auth"}), "invalid_auth", False),
        ((200, {"ok": False}), "200", False),
    ],
)
def test_a_failure_has_the_providers_code_and_blames_no_item_for_our_key(server, reply, code, refused):
    outcome = send(server, reply)
    assert (outcome.code, outcome.refused) == (code, refused)


def test_an_echoed_secret_does_not_become_the_code(server):
    assert send(server, (401, {"error": server.secret})).code == "401"


def follow(server, *replies, age_s=0):
    accepted = send(server, (202, {"job": 1, "status": "queued"}, {"Location": "jobs/1"}), *replies)
    call = Call("key", {}, first_sent_at=time.time() - age_s)
    return ACTIONS["POST"].follow(server.endpoint("/api"), call, accepted.result)


@pytest.mark.parametrize(
    ("replies", "outcome"),
    [
        ([(202, {})], type(None)),
        ([(200, {"status": "InProgress"})], type(None)),
        ([(200, {"done": False})], type(None)),
        ([(200, {"completed": False})], type(None)),
        ([(200, {"Status": "InProgress"})], type(None)),
        ([(200, {"jobStatus": "running"})], type(None)),
        ([(200, {"data": {"attributes": {"status": "pending"}}})], type(None)),
        ([(503, {})], type(None)),
        ([(404, {})], type(None)),
        ([(204, b"")], Succeeded),
        ([(303, b"", {"Location": "/api/orders/7"}), (200, {"id": 7, "status": "open"})], Succeeded),
        ([(200, {"status": "Failed"})], Failed),
        ([(200, {"status": "failed", "error": "internal_error"})], Unknown),
        ([(200, {"status": "completed", "errors": [{"row": 2}]})], Unknown),
        ([(200, {"status": "failed", "errors": [{"row": 2}]})], Unknown),
        ([(200, {"ok": False, "error": "invalid_auth"})], Unknown),
        ([(200, {"ok": False, "error": "ratelimited"})], type(None)),
        ([(200, {"status": "cancelled"})], Unknown),
        ([(200, {"status": "a word of its own"})], Unknown),
    ],
)
def test_an_accepted_write_is_done_only_when_its_location_says_so(server, replies, outcome):
    assert type(follow(server, *replies)) is outcome
    assert [(seen.method, seen.target) for seen in server.seen[:2]] == [("POST", "/api/orders"), ("GET", "/api/jobs/1")]


def test_the_result_of_an_accepted_write_has_the_fields_of_both_answers(server):
    assert follow(server, (200, {"status": "done", "id": 7})) == Succeeded({"job": 1, "status": "done", "id": 7})


def test_a_location_that_stays_unreadable_is_doubt(server):
    assert isinstance(follow(server, (404, {}), age_s=3600), Unknown)


@pytest.mark.parametrize("headers", [{}, {"Location": "/elsewhere"}])
def test_a_202_that_cannot_be_followed_says_so(server, headers):
    result = send(server, (202, {"id": 7}, headers)).result
    assert result["id"] == 7 and "cannot say that it was carried out" in result["planpin_note"]

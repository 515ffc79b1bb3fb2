"""Questions and answers on a request."""

from uuid import UUID

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.shapes import Shape
from console.approvals.comments import add_comment, require_may_comment
from console.models.approvals import ApprovalRequest
from console.teams.access import visible


class CommentBody(Shape):
    text = serializers.CharField()


class Comment(CommentBody):
    id = serializers.IntegerField()
    by = serializers.CharField(source="user.username")
    at = serializers.DateTimeField()


class Comments(Endpoint):
    @documented("list_comments", page_of(Comment), parameters=[PageQuery])
    def get(self, request: Request, request_id: UUID) -> Response:
        """List a request's questions and answers, oldest first."""
        comments = self._approval(request_id).comments.select_related("user")
        return Pager(request, self.query(PageQuery)).through(comments, Comment, "id")

    @documented("add_comment", Comment, status=201, takes=CommentBody)
    def post(self, request: Request, request_id: UUID) -> Response:
        """Add a decider's question or the submitter's answer. It is mailed to the other side, and decides nothing."""
        approval = self._approval(request_id)
        require_may_comment(approval, self.user)
        return Response(Comment(add_comment(approval, by=self.user, text=self.body(CommentBody)["text"])).data, 201)

    def _approval(self, request_id: UUID) -> ApprovalRequest:
        return found(visible(ApprovalRequest.objects.select_related("hold__run"), self.user), "request", pk=request_id)

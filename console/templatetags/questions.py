"""The questions and answers on a request's page."""

from django import template

from console.approvals.comments import may_comment
from console.approvals.decide import COMMENT_LENGTH
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from engine.core.data import Json

register = template.Library()


@register.inclusion_tag("requests/questions.html", takes_context=True)
def questions(context: template.Context, approval: ApprovalRequest, reader: User) -> Json:
    submitter = approval.hold.run.submitter
    return {
        **{name: context.get(name) for name in ("request", "by_link", "question")},
        "comments": list(approval.comments.select_related("user")),
        "may_write": approval.is_open and may_comment(approval, reader),
        "submitter": submitter,
        "answers": reader.username == submitter,
        "longest": COMMENT_LENGTH,
    }

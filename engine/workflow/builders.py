"""Build a node from its checked keys."""

from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import join_place, nearest, shown
from engine.workflow.conditions import check_form, tested
from engine.workflow.nodes import (
    AgentNode,
    CallNode,
    EachNode,
    Judge,
    ModelNode,
    Node,
    ProgramNode,
    Retry,
    TaskNode,
    TransformNode,
    WaitNode,
)
from engine.workflow.paths import TEMPLATE, is_item, is_subitem, paths_in, written
from engine.workflow.references import References
from engine.workflow.sandbox import check_code

_HTTP_ARGUMENTS = ("path", "url", "query", "headers", "body", "paging")


class NodeBuilder:
    """Builds one node. `given` is the author's object; `fields` holds those of its keys that are valid."""

    def __init__(self, given: Json, fields: Json, references: References) -> None:
        self.given = given
        self.fields = fields
        self.references = references
        self.report = references.report

    def common(self, node_type: str) -> Json:
        """Build the fields that a node of any type has."""
        parent, asks = self.fields.get("parent"), self._asks()
        if asks and node_type in ("transform", "merge", "wait"):
            self.report.warn("approval", f"a {node_type} node asks nobody. Put it on the node that writes.")
        return {
            "type": node_type,
            "label": self.fields.get("label", ""),
            "parent": parent and self.references.node(parent, "parent"),
            **self._cond(),
            "retry": Retry(**self.fields.get("retry", {})),
            "asks": asks,
        }

    def specific(self, node_type: str) -> tuple[type[Node], Json]:
        return {
            "effect": self._effect,
            "http": self._http,
            "transform": self._transform,
            "merge": self._merge,
            "model": self._model,
            "agent": self._agent,
            "task": self._task,
            "program": lambda: (ProgramNode, self._plain("rehearse")),
            "wait": self._wait,
            "each": self._each,
        }[node_type]()

    def _effect(self) -> tuple[type[Node], Json]:
        action = self.fields.get("action_id") or f"{self.fields.get('provider')}.{self.fields.get('verb')}"
        if not self._has("action_id") and not (self._has("provider") and self._has("verb")):
            self.report.add("action_id", "it is missing. Give action_id, or provider and verb.")
        self._object_or_template("args")
        args = self.references.take(self.fields.get("args", {}), "args", fan_out=self._has("for_each"))
        return CallNode, {"action": action, "args": args, **self._plain("provider"), **self._call()}

    def _http(self) -> tuple[type[Node], Json]:
        self._one_of("path", "url")
        self._object_or_template("query")
        self._object_or_template("headers")
        args = self._templates(*_HTTP_ARGUMENTS, fan_out=self._has("for_each"))
        action = f"http.{self.fields.get('method', 'GET').upper()}"
        return CallNode, {"action": action, "args": args, "provider": "http", **self._call()}

    def _call(self) -> Json:
        claimed = self.fields.get("action_class")
        return {
            "claimed_class": "irreversible" if claimed == "external_send" else claimed,
            **self._plain("connection"),
            **self._list(),
        }

    def _each(self) -> tuple[type[Node], Json]:
        return EachNode, {**self._list(), **self._plain("tolerated_failures")}

    def _list(self) -> Json:
        over, in_each = self.fields.get("for_each"), bool(self.references.around.stages)
        if isinstance(over, str) and not TEMPLATE.fullmatch(over):
            self.report.add("for_each", f'{shown(over)} is text. Give one template, such as "{{{{ctx.rows}}}}".')
        if "for_each_max_size" in self.fields and not self._has("for_each"):
            self.report.warn("for_each_max_size", "the node has no for_each, so it makes one call.")
        paths = paths_in(self.fields.get("once_key"))
        varies = bool(paths) if in_each else any(map(is_item, paths))
        if (over is not None or in_each) and "once_key" in self.fields and not varies:
            self.report.warn("once_key", "it does not use ctx.item, so every item has the same key.")
        return {
            "show": tuple(self.fields.get("show", ())),
            **self._plain("for_each_max_size"),
            **self._templates("for_each"),
            **self._templates("once_key", fan_out=self._has("for_each")),
        }

    def _transform(self) -> tuple[type[Node], Json]:
        if not self._has("code") and not self._has("input_from"):
            self.report.add("code", "it is missing.")
        return TransformNode, {**self._templates("input_from"), "code": self._code(self.fields, "code")}

    def _merge(self) -> tuple[type[Node], Json]:
        inputs = {name: written(("nodes", name)) for name in self.fields.get("inputs", ())}
        inputs = {name: self.references.take(template, "inputs") for name, template in inputs.items()}
        return TransformNode, {"input_from": inputs, "code": self._code(self.fields, "code")}

    def _model(self) -> tuple[type[Node], Json]:
        if not self._has("prompt") and not self._has("input_from"):
            self.report.add("prompt", "it is missing.")
        if self.references.around.each:
            return self._model_stage()
        return ModelNode, {"model": self.fields.get("model"), **self._templates("system", "prompt"), **self._judged()}

    def _model_stage(self) -> tuple[type[Node], Json]:
        """Build a model inside an `each`: a call like any other. A message's content is the list of its parts."""
        if self._has("judge"):
            self.report.add("judge", "a model inside an each has no judge. Check its answer with a transform or cond.")
        texts = self._templates("system", "prompt", "input_from", fan_out=self._has("for_each"))
        messages = [{"role": "system", "content": [system]}] if (system := texts.pop("system", "")) else []
        messages.append({"role": "user", "content": list(texts.values())})
        args = {"model": self.fields.get("model"), "messages": messages}
        return CallNode, {"action": "openai.chat", "args": args, **self._call()}

    def _agent(self) -> tuple[type[Node], Json]:
        return AgentNode, {
            "model": self.fields.get("model"),
            "tools": tuple(dict.fromkeys(self.fields.get("tools", ()))),
            **self.fields.get("budget", {}),
            **self._templates("system"),
            **self._judged(),
        }

    def _task(self) -> tuple[type[Node], Json]:
        return TaskNode, {
            "runner": self.fields.get("runner"),
            **self._plain("max_retries", "timeout_s"),
            **self._judged(),
        }

    def _wait(self) -> tuple[type[Node], Json]:
        self._one_of("seconds", "until")
        return WaitNode, self._templates("seconds", "until")

    def _judged(self) -> Json:
        shared = {**self._plain("connection"), **self._templates("input_from")}
        if "judge" not in self.fields:
            return shared
        judge = self.fields["judge"]
        if "code" in judge:
            self._code(judge, "judge.code")
            if "model" in judge:
                self.report.add("judge", "it has both code and a model. Keep one.")
            return {**shared, "judge": Judge(**judge)}
        judge = {"model": self.fields.get("model"), **judge}
        if not judge["model"] or not judge.get("criteria"):
            self.report.add("judge", "it needs a model and criteria, or code.")
        judge["criteria"] = self.references.take(judge.get("criteria"), "judge.criteria")
        return {**shared, "judge": Judge(**judge)}

    def _cond(self) -> Json:
        """Build the node's condition. A fan-out's is tested for each item if it reads one."""
        cond, around = self.fields.get("cond"), self.references.around
        try:
            check_form(cond)
        except Invalid as error:
            self.report.add("cond", error.problems[0].cause)
            return {"cond": None}
        reads_item = any(map(is_subitem if around.stages else is_item, paths_in(tested(cond))))
        per_item = reads_item and "for_each" in self.fields and (bool(around.stages) or "item" not in around.inputs)
        templates = self.references.take(tested(cond), "cond", fan_out=per_item)
        cond = {"value": templates, "eq": cond["eq"]} if isinstance(cond, dict) else templates
        return {"item_cond" if per_item else "cond": cond}

    def _asks(self) -> bool:
        approval = self.fields.get("approval")
        asks = approval == "require_human"
        if not asks and (approval is True or nearest(str(approval), ["require_human", "required", "human"], 0.8)):
            self.report.add("approval", f'{shown(approval)} asks nobody. Did you mean "require_human"?')
        elif not asks and approval not in (None, False, "auto", "none"):
            self.report.warn("approval", f'{shown(approval)} asks nobody. Only "require_human" does.')
        return asks or self.fields.get("disposition") == "airlock"

    def _code(self, fields: Json, where: str) -> str | None:
        code: str | None = fields.get("code")
        try:
            if code is not None:
                check_code(code)
        except Invalid as error:
            self.report.add(join_place(where, error.problems[0].place), error.problems[0].cause)
        return code

    def _object_or_template(self, name: str) -> None:
        value = self.fields.get(name)
        if isinstance(value, str) and not TEMPLATE.fullmatch(value):
            self.report.add(name, f"it must be an object, or one template that gives an object, not {shown(value)}.")

    def _one_of(self, first: str, second: str) -> None:
        if self._has(first) == self._has(second):
            self.report.add(first, f"give either {first} or {second}.")

    def _has(self, name: str) -> bool:
        return self.given.get(name) is not None

    def _plain(self, *names: str) -> Json:
        return {name: self.fields[name] for name in names if name in self.fields}

    def _templates(self, *names: str, fan_out: bool = False) -> Json:
        return {name: self.references.take(value, name, fan_out=fan_out) for name, value in self._plain(*names).items()}

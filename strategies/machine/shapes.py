"""A machine with everything that it refers to. This is what a run journals and executes."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agent_engine.engine.values import Json

MAX_STEPS = 1_000_000

T = TypeVar("T")
# As a `type` statement, it would hide its models from the hints for misspelt fields.
Listed = Annotated[list[T], BeforeValidator(lambda one: one if isinstance(one, list) else [one])]
_Seconds = Annotated[float, Field(ge=0, le=1e9)]
_Samples = Annotated[int, Field(ge=1, le=1000)]
# A mapping of templates, or one template that gives a mapping.
_Mapping = dict[str, Json] | str


class Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Json) -> Json:
        """An empty field counts as left out, and a bare name stands for {name: ...}."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return {"name": given} if isinstance(given, str) else given


class HookRef(Shape):
    name: str
    args: dict[str, Json] = {}


class Child(Shape):
    name: str
    input: _Mapping | None = None


class Transition(Shape):
    to: str
    condition: str | bool = True


class Execution(Shape):
    type: Literal["default", "retry", "parallel", "mdap_voting"] = "default"
    backoffs: list[_Seconds] = [2, 8, 16, 35]
    jitter: float = Field(default=0.1, ge=0, le=1)
    # An empty reply is always asked for again.
    retry_on_empty: bool = False
    n_samples: _Samples = 3
    k_margin: _Samples = 3
    max_candidates: _Samples = 10
    max_response_tokens: int | None = None


class LoopSettings(Shape):
    """Each limit may be a template. 0 is no limit."""

    max_turns: int | str = 0
    max_tool_calls: int | str = 0
    tool_timeout: float | str = 0
    total_timeout: float | str = 0
    max_cost: float | str = 0
    allowed_tools: list[str] = []
    denied_tools: list[str] = []
    ask_tools: list[str] = []
    toolsets: list[str] = []


class State(Shape):
    type: Literal["initial", "final"] | None = None
    agent: str | None = None
    machine: str | list[Child] | None = None
    strategy: str | None = None
    options: dict[Literal["width", "branch", "generations", "min_score", "rubric"], Json] = {}
    action: str | None = None
    wait_for: str | None = None
    launch: Listed[str] = []
    launch_input: _Mapping = {}
    foreach: str | list[Json] | None = None
    item: str = Field(default="item", alias="as")
    key: str | None = None
    mode: Literal["settled", "any"] = "settled"
    timeout: _Seconds = 0
    execution: Execution = Field(default_factory=Execution)
    tool_loop: LoopSettings | bool = False
    input: _Mapping | None = None
    output_to_context: dict[str, Json] = {}
    output: Json = None
    on_error: str | dict[str, str] | None = None
    hooks: Listed[HookRef] = []
    transitions: list[Transition] = []

    @property
    def is_final(self) -> bool:
        return self.type == "final" or (not self.transitions and self.output is not None)

    @property
    def children(self) -> list[Child]:
        return [Child(name=self.machine)] if isinstance(self.machine, str) else self.machine or []

    @property
    def loop_settings(self) -> LoopSettings:
        return LoopSettings() if isinstance(self.tool_loop, bool) else self.tool_loop

    @property
    def recoveries(self) -> dict[str, str]:
        return {"default": self.on_error} if isinstance(self.on_error, str) else self.on_error or {}


class Machine(Shape):
    name: str
    spec_version: str = ""
    context: dict[str, Json] = {}
    states: dict[str, State] = Field(min_length=1)
    # From the names that states use to the bundle's keys.
    agents: dict[str, str] = {}
    machines: dict[str, str] = {}
    # These hear of every state, and of the start and the end.
    hooks: Listed[HookRef] = []
    lifecycle_hooks: Listed[HookRef] = []
    max_steps: int = Field(default=1000, ge=1, le=MAX_STEPS)

    @property
    def entry(self) -> str:
        initial = (name for name, state in self.states.items() if state.type == "initial")
        return next(initial, "start" if "start" in self.states else next(iter(self.states)))


class OutputField(Shape):
    type: Literal["str", "int", "float", "bool", "json", "list", "object"] = "str"
    description: str | None = None
    enum: list[Json] | None = None
    required: bool = True
    items: OutputField | None = None
    properties: dict[str, OutputField] | None = None

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Json) -> Json:
        return {"type": given} if isinstance(given, str) else given or {}


class Parsed(Shape):
    pattern: str
    type: Literal["str", "int", "float", "bool", "json"] = "str"


class Mcp(Shape):
    # The name under which its servers are lent to the run.
    toolset: str
    tool_prompt: str = ""


class Function(Shape):
    name: str
    description: str = ""
    parameters: dict[str, Json] = {"type": "object", "properties": {}}


class ToolDefinition(Shape):
    function: Function


class Prompt(Shape):
    name: str = "agent"
    system: str = "You are a helpful assistant."
    user: str = ""
    instruction_suffix: str = ""
    post_history_instructions: str = ""
    output: dict[str, OutputField] = {}
    tools: list[ToolDefinition] = []
    mcp: Mcp | None = None


class Model(Shape):
    # As `--model` takes it. None leaves the choice to the run.
    spec: str | None = None
    max_tokens: int | None = Field(default=None, ge=1, le=1_000_000)
    params: dict[str, Json] = {}


class Voting(Shape):
    """What mdap_voting reads of an agent's metadata."""

    parsing: dict[str, Parsed] = {}
    validation: dict[str, Json] | None = None
    mdap: Execution = Field(default_factory=Execution)


class Agent(Shape):
    prompt: Prompt
    model: Model
    voting: Voting


class Bundle(Shape):
    root: str
    machines: dict[str, Machine]
    agents: dict[str, Agent] = {}

    def as_json(self) -> Json:
        return self.model_dump(exclude_unset=True)

    @property
    def states(self) -> list[State]:
        return [state for machine in self.machines.values() for state in machine.states.values()]

    @property
    def strategies(self) -> list[str]:
        return sorted({state.strategy for state in self.states if state.strategy})

    @property
    def models(self) -> list[str | None]:
        """Those of the agents that some state calls."""
        keys = (
            machine.agents[state.agent]
            for machine in self.machines.values()
            for state in machine.states.values()
            if state.agent
        )
        return list(dict.fromkeys(self.agents[key].model.spec for key in keys))

    @property
    def hook_refs(self) -> list[HookRef]:
        wide = [ref for one in self.machines.values() for ref in one.hooks + one.lifecycle_hooks]
        return wide + [ref for state in self.states for ref in state.hooks]

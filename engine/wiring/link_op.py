"""Links one op to its implementation, manifest, contract and binding, and verifies the whole."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from agent_engine.engine.expressions import Facts, Path, parse_expression
from agent_engine.engine.values import Json
from agent_engine.engine.wiring import schemas
from agent_engine.engine.wiring.catalog import View
from agent_engine.engine.wiring.kinds import (
    BindingSpec,
    InputBinding,
    OpImplementationSpec,
    OpInputContract,
    OpManifest,
    OpSpec,
    TransformDefinition,
)
from agent_engine.engine.wiring.plans import (
    CompiledAssemblyPlan,
    CompiledContributor,
    CompiledSectionAssembly,
    OpPlan,
    TransformPlan,
)
from agent_engine.engine.wiring.problems import Place, suggest
from agent_engine.engine.wiring.schemas import Fields, Schema, describe
from agent_engine.engine.wiring.shapes import Document, joined
from agent_engine.engine.wiring.templates import TemplateError, template_reads

# A setting of an op that a profile or a binding set replaces, and where that was written.
Overrides = dict[str, tuple[Json, Place]]


class Step(NamedTuple):
    plan: TransformPlan
    takes: Schema
    # None if it hands on the type that it was given.
    gives: Schema | None
    place: Place


class Feed(NamedTuple):
    """The way from a source to one input."""

    plan: CompiledContributor
    steps: list[Step]
    place: Place


@dataclass
class LinkedOp:
    name: str
    plan: OpPlan
    feeds: list[Feed]
    variables: list[tuple[Path, Place]]
    output_place: Place

    @property
    def output(self) -> Schema:
        text = {"type": "string"} if self.plan.implementation == "model" else {}
        return self.plan.output_schema or text

    def with_variables(self, variables: Facts) -> OpPlan:
        if not self.variables:
            return self.plan
        used: dict[str, Json] = {}
        for path, place in self.variables:
            for name in path[1:2] or variables:
                if name not in variables:
                    mend = suggest(name, variables, 'Add it to "variables" in workflow.json.')
                    raise place.error(f'"{name}" is not a variable of the workflow. {mend}')
                used[name] = variables[name]
        return replace(self.plan, assembly=replace(self.plan.assembly, variables=used))

    def check_sources(self, supplied: Fields) -> None:
        """Follows each input's type from what the strategy supplies to what the contract wants."""
        role = f'supplied to op "{self.name}"'
        for plan, steps, place in self.feeds:
            schema = schemas.check_formula(plan.source, supplied, place, role)
            if plan.default is not None:
                schema = schemas.not_null(schema)
            for step in steps:
                if not schemas.fits(schema, step.takes):
                    raise step.place.error(
                        f'Transform "{step.plan.id}" takes {describe(step.takes)} but is given '
                        f"{describe(schema)}. Use another source or transform."
                    )
                null = "null" in schemas.types_of(schema) and step.plan.default is None
                schema = schema if step.gives is None else step.gives
                schema = schemas.nullable(schema) if null else schemas.not_null(schema)
            if not schemas.fits(schema, plan.schema):
                raise place.error(
                    f'Input "{plan.name}" must be {describe(plan.schema)}, but "{plan.source}" '
                    f"gives {describe(schema)}. Add a transform, or change the contract."
                )
            if plan.required and "null" in schemas.types_of(schema):
                raise place.error(
                    f'Input "{plan.name}" is required, but "{plan.source}" can be null when op '
                    f'"{self.name}" runs. Give it a "default" in the binding, or make it optional.'
                )


def link_op(view: View, name: str, overrides: Overrides, by: Place) -> LinkedOp:
    spec, place = view.need(OpSpec, name, by)
    config, params = spec.config, spec.params
    spec = spec.model_copy(update={key: value for key, (value, _) in overrides.items()})

    def where(setting: str) -> Place:
        if setting in overrides:
            return overrides[setting][1]
        return place.at(OpSpec.model_fields[setting].alias or setting)

    def part[D: Document](shape: type[D], setting: str) -> tuple[D, Place] | None:
        if reference := getattr(spec, setting):
            return view.need(shape, reference, where(setting))
        return view.find(shape, name.partition("@")[0], place)

    implementation, _ = view.need(
        OpImplementationSpec, spec.implementation, where("implementation")
    )
    manifest, _ = part(OpManifest, "manifest") or (OpManifest(), place)
    binding = part(BindingSpec, "binding")
    is_model = implementation.key == "model"
    if is_model and binding is None:
        view.need(BindingSpec, name, place.at("binding"))
    linker = _BindingLinker(view, binding, part(OpInputContract, "contract"), place)
    assembly = linker.link(is_model)
    output = spec.output_schema
    plan = OpPlan(
        implementation=implementation.key,
        config=implementation.config | config | spec.config,
        model_role=spec.model_role,
        max_output_tokens=spec.max_output_tokens,
        params=params | spec.params,
        output_schema=None if output is None else view.schema(output, where("output_schema")),
        timeout_s=manifest.timeout_s,
        max_attempts=manifest.max_attempts,
        idempotent=manifest.idempotent,
        priority=manifest.priority,
        assembly=assembly,
    )
    return LinkedOp(name, plan, linker.feeds, linker.variables, where("output_schema"))


class _BindingLinker:
    def __init__(
        self,
        view: View,
        binding: tuple[BindingSpec, Place] | None,
        contract: tuple[OpInputContract, Place] | None,
        op: Place,
    ) -> None:
        self.view = view
        self.bound = binding is not None
        self.binding, self.place = binding or (BindingSpec(), op)
        self.contract = contract[0] if contract else None
        self.contract_place = contract[1] if contract else op
        self.feeds: list[Feed] = []
        self.variables: list[tuple[Path, Place]] = []
        # Where each input is first read, and those that a test guards.
        self.read: dict[str, Place] = {}
        self.guarded: set[str] = set()
        self.declared: dict[str, Schema] | None = None
        self.role = ""
        if self.contract:
            self.declared = {
                name: view.schema(one.json_schema, self.contract_place.at("inputs", name, "schema"))
                for name, one in self.contract.inputs.items()
            }
            contract_id = view.catalog.by_path[self.contract_place.path].name.id
            self.role = f'an input of contract "{contract_id}"'
            if self.bound:
                view.trace.edges.add((self.place.path, self.contract_place.path))

    def link(self, is_model: bool) -> CompiledAssemblyPlan:
        for name in self.binding.inputs:
            schemas.schema_at((name,), self.declared, self.place.at("inputs", name), self.role)
        sections = [self._section(index) for index in range(len(self.binding.sections))]
        if is_model and not any(section.role == "user" for section in sections):
            raise self.place.at("sections").error(
                'A prompt needs a section with the role "user". Add one.'
            )
        names = self.binding.inputs.keys() | self.read if self.declared is None else self.declared
        self.feeds = [self._feed(name, is_model) for name in sorted(names)]
        sections.sort(key=lambda section: (section.role != "system", not section.stable))
        inputs = tuple(feed.plan for feed in self.feeds)
        return CompiledAssemblyPlan(inputs, tuple(sections), bound=self.bound)

    def _section(self, index: int) -> CompiledSectionAssembly:
        section, place = self.binding.sections[index], self.place.at("sections", index)
        if any(other.id == section.id for other in self.binding.sections[:index]):
            raise place.at("id").error(f'Two sections are called "{section.id}". Rename one.')
        template = joined(section.template)
        reads = [(path, place.at("template")) for path in self._reads(template, place)]
        self.guarded |= template_reads(template).guarded
        if section.when:
            tested = parse_expression(section.when).reads
            reads += [(path, place.at("when")) for path in tested]
            self.guarded.update(path[0] for path in tested)
        for path, at in reads:
            schemas.schema_at(path, self.declared, at, self.role)
            self.read.setdefault(path[0], at)
        inputs = tuple(dict.fromkeys(path[0] for path, _ in reads))
        return CompiledSectionAssembly(
            section.id, section.role, section.stable, template, inputs, section.when
        )

    def _reads(self, template: str, owner: Place) -> list[Path]:
        """The inputs that a template reads. Its variables are checked once a profile is chosen."""
        place = owner.at("template")
        try:
            paths = template_reads(template).paths
        except TemplateError as error:
            raise place.error(str(error)) from None
        self.variables += [(path, place) for path in paths if path[0] == "vars"]
        return [path for path in paths if path[0] != "vars"]

    def _feed(self, name: str, is_model: bool) -> Feed:
        bound = self.binding.inputs.get(name) or InputBinding()
        if name in self.binding.inputs:
            place = self.place.at("inputs", name)
        else:
            place = self.contract_place.at("inputs", name) if self.contract else self.read[name]
        if self.contract:
            required = self.contract.inputs[name].required
        else:
            required = name in self.read and name not in self.guarded
        if is_model and name not in self.read and (required or not self.contract):
            raise self.place.at("sections").error(
                f'Input "{name}" never reaches the prompt. Put {{{{ {name} }}}} in a section, or '
                + (f"make it optional in {self.contract_place.path}." if required else "remove it.")
            )
        schema = (self.declared or {}).get(name, {})
        steps = [
            self._step(reference, place.at("transforms", index))
            for index, reference in enumerate(bound.transforms)
        ]
        if bound.default is not None:
            _check_default(bound.default, steps[0].takes if steps else schema, place)
        transforms = tuple(step.plan for step in steps)
        source = bound.source or name
        plan = CompiledContributor(name, source, schema, required, bound.default, transforms)
        return Feed(plan, steps, place)

    def _step(self, reference: str, by: Place) -> Step:
        transform, place = self.view.need(TransformDefinition, reference, by)
        takes = self.view.schema(transform.input, place.at("input"))
        default, template = transform.default, None
        gives: Schema | None = None
        role = "known to a transform"
        if isinstance(default, list) and describe(takes) == "string":
            default = "\n".join(map(str, default))
        if default is not None:
            _check_default(default, takes, place)
        if transform.template is not None:
            template, gives = joined(transform.template), {"type": "string"}
            for path in self._reads(template, place):
                schemas.schema_at(path, {"value": takes}, place.at("template"), role)
        elif transform.expression is not None:
            at = place.at("expression")
            gives = schemas.check_formula(transform.expression, {"value": takes}, at, role)
        if transform.output is not None:
            gives = self.view.schema(transform.output, place.at("output"))
        plan = TransformPlan(reference, default, template, transform.expression)
        return Step(plan, takes, gives, by)


def _check_default(default: Json, schema: Schema, owner: Place) -> None:
    if fault := schemas.checker(schema)(default):
        raise owner.at("default").error(f"It has the wrong type: {fault}.")

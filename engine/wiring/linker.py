"""Links strategies, and keeps each result until something that it looked at changes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from pydantic import BaseModel, ValidationError

from agent_engine.engine.values import Json, encode
from agent_engine.engine.wiring.artifacts import Name, explain
from agent_engine.engine.wiring.catalog import (
    SHARED,
    Catalog,
    Trace,
    View,
    strategy_name,
)
from agent_engine.engine.wiring.flow import Flow
from agent_engine.engine.wiring.kinds import (
    BindingSet,
    DecisionRuleSet,
    OpSettings,
    OpSpec,
    Profile,
    StrategyManifest,
)
from agent_engine.engine.wiring.link_op import LinkedOp, Overrides, link_op
from agent_engine.engine.wiring.plans import BY_STRATEGY, FORMAT, OpPlan, Snapshot, StrategyPlan
from agent_engine.engine.wiring.problems import Place, WiringError, suggest
from agent_engine.engine.wiring.schemas import Fields, check_formula, shortfall
from agent_engine.engine.wiring.shapes import SchemaRef
from agent_engine.engine.wiring.workflow import StrategyWorkflow, WorkflowSettings

MAX_STAGE_DEPTH = 16

_SETTINGS = {field.alias or name for name, field in WorkflowSettings.model_fields.items()}
# What `prepare` reads for every kind, and what templates and plugins may.
_ALWAYS_READ = {"variables", "config", "enrichment", "bootstrapPhases", "computedFields"}


@dataclass
class Build:
    """One strategy under one profile, with the strategies of its stages."""

    strategy_id: str
    profile_id: str | None
    trace: Trace = field(default_factory=Trace)
    plans: dict[str, StrategyPlan] = field(default_factory=dict)
    # The folders of the strategies in `plans`, without those that they inherit from.
    folders: set[str] = field(default_factory=set)
    profiles: set[str] = field(default_factory=set)
    inputs: Fields = None
    # How many levels of stages it has.
    depth: int = 0

    @cached_property
    def snapshot(self) -> str:
        plans, hashes = dict(sorted(self.plans.items())), dict(sorted(self.trace.hashes.items()))
        return encode(Snapshot(FORMAT, self.strategy_id, self.profile_id, plans, hashes)).decode()


class Linker:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._builds: dict[tuple[str, str | None], Build] = {}
        self._ops: dict[Hashable, tuple[LinkedOp, Trace]] = {}

    def invalidate(self, touched: set[Name]) -> tuple[list[str], list[str]]:
        """Drops what depends on these. Returns the stale strategies, and ops as FOLDER/OP."""
        builds = [k for k, b in self._builds.items() if not touched.isdisjoint(b.trace.reads)]
        ops = [k for k, (_, trace) in self._ops.items() if not touched.isdisjoint(trace.reads)]
        for key in builds:
            del self._builds[key]
        names = {f"{cast(Json, key)[0][0]}/{self._ops.pop(key)[0].name}" for key in ops}
        return sorted({strategy_id for strategy_id, _ in builds}), sorted(names)

    def build(self, strategy_id: str, profile_id: str | None, trail: tuple[str, ...] = ()) -> Build:
        """Never raises: what is wrong is in the trace's alerts."""
        if build := self._builds.get((strategy_id, profile_id)):
            return build
        build = Build(strategy_id, profile_id)
        try:
            _StrategyLinker(self, build, (*trail, strategy_id)).link()
        except WiringError as error:
            build.trace.alerts.append(error.alert)
        # A stage's fault may lie in the way that it was reached, such as a cycle.
        if not (trail and build.trace.alerts):
            self._builds[strategy_id, profile_id] = build
        return build

    def op(self, view: View, name: str, overrides: Overrides, by: Place) -> LinkedOp:
        key = (view.folders, name, encode(overrides))
        _, place = view.need(OpSpec, name, by)
        if key not in self._ops:
            trace = Trace()
            try:
                linked = link_op(View(self.catalog, view.folders, trace), name, overrides, place)
            except WiringError:
                view.trace.include(trace)
                raise
            self._ops[key] = linked, trace
        linked, trace = self._ops[key]
        view.trace.include(trace)
        return linked


class _Merged:
    """Documents laid over one another: objects merge, anything else replaces."""

    def __init__[M: BaseModel](self, layers: list[tuple[M, Place]], top: Place) -> None:
        self.content: dict[str, Json] = {}
        self._places: dict[tuple[str, ...], Place] = {}
        self._top = top
        for document, place in layers:
            self.add(document.model_dump(exclude_unset=True), place)

    def add(self, content: dict[str, Json], place: Place) -> None:
        self.content = _merge(self.content, content)
        for key, value in content.items():
            self._places[key,] = place.at(key)
            if isinstance(value, dict):
                self._places |= {(key, inner): place.at(key, inner) for inner in value}

    def where(self, *keys: str) -> Place:
        """The last file that set a field."""
        return self._places.get(keys) or self._top.at(*keys)

    def read[M: BaseModel](self, shape: type[M]) -> M:
        try:
            return shape.model_validate(self.content)
        except ValidationError as error:
            raise explain(self._top, shape, error) from None


def _merge(base: Json, over: Json) -> Json:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merge(base.get(key), value) for key, value in over.items()}


class _StrategyLinker:
    def __init__(self, linker: Linker, build: Build, trail: tuple[str, ...]) -> None:
        self.linker, self.build, self.trail = linker, build, trail
        self.view = View(linker.catalog, (), build.trace)
        self.ops: dict[str, OpPlan] = {}
        self.place = self._find_folders()
        view, place = self.view, self.place
        self.declared = _Merged(view.layers(StrategyManifest, "strategy", place), place)
        self.manifest = self.declared.read(StrategyManifest)
        self.profiles = view.layers(Profile, build.profile_id, place) if build.profile_id else []
        self.settings = self._merge_settings()
        self.workflow = self.settings.read(StrategyWorkflow)
        self.bindings = self._choose_bindings()

    def link(self) -> None:
        self.build.inputs = self._fields(self.manifest.inputs, self.declared.where("inputs"))
        flow = Flow(self.workflow, self.build.inputs, self.settings.where, self._op)
        flow.follow_preparation()
        self._link_calls(flow)
        flow.follow_triggers()
        inputs_of = self._link_stages()
        flow.follow_stages(inputs_of)
        rules = self._link_rules(flow)
        workflow = self.workflow.model_dump(exclude={"description"})
        inputs = {
            stage.sub_strategy_id: list(declared)
            for stage in self.workflow.stages
            if (declared := inputs_of[stage.stage_id]) is not None
        }
        self.build.plans[self.build.strategy_id] = StrategyPlan(workflow, rules, self.ops, inputs)

    def _workflow(self, strategy_id: str, by: Place) -> tuple[StrategyWorkflow, str, Place]:
        found = self.view.pick(strategy_name(strategy_id), by)
        if found is None:
            self.build.trace.reads.add(strategy_name("*"))
            mend = suggest(strategy_id, self.linker.catalog.strategy_ids())
            raise by.error(f'There is no strategy "{strategy_id}". {mend}')
        return cast(StrategyWorkflow, found.document), found.name.folder, Place(found.path)

    def _find_folders(self) -> Place:
        """Its own folder, those that it extends, its kind's, and the shared one."""
        workflow, folder, own = self._workflow(self.build.strategy_id, Place(""))
        self.build.folders.add(folder)
        folders, kind, place = [folder], workflow.strategy_kind, own
        while workflow.extends:
            by = place.at("extends")
            workflow, folder, place = self._workflow(workflow.extends, by)
            if folder in folders:
                cycle = " -> ".join([*folders, folder])
                raise by.error(f"Strategies extend each other in a cycle: {cycle}. Break it.")
            if workflow.strategy_kind != kind:
                raise by.error(
                    f'That is a "{workflow.strategy_kind}" strategy. Extend one of kind "{kind}".'
                )
            folders.append(folder)
        self.view.folders = tuple(dict.fromkeys([*folders, kind, SHARED]))
        self.build.profiles.update(self.view.ids("profile"))
        return own

    def _merge_settings(self) -> _Merged:
        layers = self.view.layers(StrategyWorkflow, "workflow", self.place)
        merged = _Merged([], self.place)
        for workflow, place in layers:
            content = workflow.model_dump(exclude_unset=True)
            if place != self.place:
                content = {key: value for key, value in content.items() if key in _SETTINGS}
            if "stages" in content:
                content = {"stageTransitions": [], "artifactHandoffs": []} | content
            merged.add(content, place)
            self._check_read(workflow, place)
        for profile, place in self.profiles:
            merged.add(profile.workflow.model_dump(exclude_unset=True), place.at("workflow"))
        merged.content["strategyId"] = self.build.strategy_id
        for name in self.manifest.needs:
            if not merged.content.get(name):
                raise merged.where(name).error("This kind of strategy needs at least one. Add it.")
        return merged

    def _check_read(self, workflow: StrategyWorkflow, place: Place) -> None:
        if self.manifest.reads is None:
            return
        given = workflow.model_dump(exclude_defaults=True).keys() & _SETTINGS
        for name in sorted(given - _ALWAYS_READ - set(self.manifest.reads)):
            raise place.at(name).error(
                f'A "{workflow.strategy_kind}" strategy does not read this. '
                'Remove it, or change "strategyKind".'
            )

    def _choose_bindings(self) -> dict[str, tuple[str, Place]]:
        chosen = [(self.manifest.binding_set, self.declared.where("bindingSet"))]
        chosen += [(profile.binding_set, at.at("bindingSet")) for profile, at in self.profiles]
        bindings = {}
        for reference, by in chosen:
            if reference:
                found, place = self.view.need(BindingSet, reference, by)
                for op, binding in found.bindings.items():
                    bindings[op] = binding, place.at("bindings", op)
        named = [(op, place) for op, (_, place) in bindings.items()]
        named += [(op, at.at("ops", op)) for profile, at in self.profiles for op in profile.ops]
        for op, place in named:
            if op != "*" and not any(
                op in self.linker.catalog.ids(f, "op") for f in self.view.folders
            ):
                self.view.need(OpSpec, op, place)
            self.build.trace.reads.update(Name(folder, "op", op) for folder in self.view.folders)
        return bindings

    def _op(self, name: str, by: Place) -> LinkedOp:
        op_id = name.partition("@")[0]
        overrides: Overrides = {}
        spec, place = self.view.need(OpSpec, name, by)
        if op_id in self.bindings:
            # A strategy's own op that names its binding wins over a set that it only inherits.
            set_by = self.bindings[op_id][1]
            if not spec.binding or self._nearness(set_by) <= self._nearness(place):
                overrides["binding"] = self.bindings[op_id]
        for profile, at in self.profiles:
            for key in ("*", op_id):
                for setting in sorted(
                    profile.ops[key].model_fields_set if key in profile.ops else ()
                ):
                    alias = OpSettings.model_fields[setting].alias or setting
                    overrides[setting] = (
                        getattr(profile.ops[key], setting),
                        at.at("ops", key, alias),
                    )
        linked = self.linker.op(self.view, name, overrides, by)
        self.ops[name] = linked.with_variables(self.workflow.variables)
        if (key := linked.plan.implementation).startswith(BY_STRATEGY):
            self._include(key.removeprefix(BY_STRATEGY), place.at("implementation"))
        return linked

    def _nearness(self, place: Place) -> int:
        return self.view.folders.index(place.path.split("/")[1])

    def _fields(self, declared: dict[str, SchemaRef] | None, place: Place) -> Fields:
        if declared is None:
            return None
        return {name: self.view.schema(schema, place.at(name)) for name, schema in declared.items()}

    def _link_calls(self, flow: Flow) -> None:
        """Each op is reported by itself, so that one pass shows every mistake."""
        calls = self.manifest.calls
        for name in self.view.ids("op") if calls is None else calls:
            try:
                if calls is None:
                    self._op(name, self.place)
                    continue
                place = self.declared.where("calls", name)
                op = self._op(name, place)
                op.check_sources(
                    flow.seen(self._fields(calls[name].supplies, place.at("supplies")))
                )
                returns = self.view.schema(calls[name].returns, place.at("returns"))
                if fault := shortfall(op.output, returns):
                    raise op.output_place.error(
                        f'A "{self.workflow.strategy_kind}" strategy reads the output of op '
                        f'"{name}", so {fault}.'
                    )
            except WiringError as error:
                self.build.trace.alerts.append(error.alert)

    def _link_stages(self) -> dict[str, Fields]:
        inputs_of: dict[str, Fields] = {}
        for index, stage in enumerate(self.workflow.stages):
            place = self.settings.where("stages").at(index)
            if stage.stage_id in inputs_of:
                raise place.at("stageId").error("Two stages have this id. Rename one.")
            sub = self._include(stage.sub_strategy_id, place.at("subStrategyId"))
            inputs_of[stage.stage_id] = sub.inputs
        return inputs_of

    def _include(self, sub_id: str, place: Place) -> Build:
        if sub_id in self.trail:
            cycle = " -> ".join([*self.trail[self.trail.index(sub_id) :], sub_id])
            raise place.error(f"Strategies are each other's stages in a cycle: {cycle}. Break it.")
        too_deep = place.error(f"Stages nest over {MAX_STAGE_DEPTH} deep. Flatten them.")
        if len(self.trail) > MAX_STAGE_DEPTH:
            raise too_deep
        self._workflow(sub_id, place)
        sub = self.linker.build(sub_id, self.build.profile_id, self.trail)
        self.build.trace.include(sub.trace)
        self.build.plans |= sub.plans
        self.build.folders |= sub.folders
        self.build.profiles |= sub.profiles
        if sub.trace.alerts:
            raise WiringError(sub.trace.alerts[0])
        # The trail does not show what lies below a stage that was linked earlier.
        self.build.depth = max(self.build.depth, sub.depth + 1)
        if self.build.depth > MAX_STAGE_DEPTH:
            raise too_deep
        return sub

    def _link_rules(self, flow: Flow) -> list[dict[str, Json]]:
        manifest, by = self.manifest, self.declared.where("decisionRules")
        look_up = self.view.need if "decisionRules" in self.declared.content else self.view.find
        if (found := look_up(DecisionRuleSet, manifest.decision_rules, by)) is None:
            return []
        rule_set, place = found
        facts = self._fields(manifest.facts, self.declared.where("facts"))
        if facts is not None and self.workflow.ops:
            facts = flow.seen(facts)
        for index, rule in enumerate(rule_set.rules):
            at = place.at("rules", index)
            check_formula(rule.when, facts, at.at("when"), "a fact that rules are given")
            if manifest.actions is not None and rule.action not in manifest.actions:
                mend = suggest(rule.action, manifest.actions, "This kind takes no decision rules.")
                raise at.at("action").error(f'"{rule.action}" is not an action. {mend}')
        return [rule.model_dump(exclude={"description"}) for rule in rule_set.rules]

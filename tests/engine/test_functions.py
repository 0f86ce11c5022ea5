from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from agent_engine.types.strategy import Outcome

if TYPE_CHECKING:
    from decimal import Decimal

    from agent_engine.engine.session import OpContext
    from agent_engine.types.strategy import Scope


@pytest.mark.parametrize("runtime", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
def test_annotations_may_name_what_only_a_type_checker_imports(make_engine, runtime):
    @dataclass
    class Times:
        factor: Decimal

        def run(self, input: Decimal, context: OpContext) -> str:
            return f"{context.run_id}: {input * self.factor}"

    async def strategy(scope: Scope, input):
        return Outcome(answer=await scope.call("times", 21))

    def length(text: str) -> Decimal:
        return len(text)

    engine = make_engine("abc", runtime=runtime)
    engine.register_implementation("times", Times(2))
    engine.register_strategy("mine", strategy)
    assert engine.run("x", strategy="mine", run_id="r").answer == "r: 42"
    assert engine.run("x", scorer=length, width=1, branch=1, generations=1).score == 3

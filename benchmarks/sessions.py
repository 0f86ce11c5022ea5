"""How a session's store grows, and how quickly memory is searched.

    python -m benchmarks.sessions [storage [TURNS] | search [RUNS]]

The model is scripted. For the search, one real agent run's journal is copied with other text:
sentences from the docstrings of Python's standard library, so that words are as unevenly common
as they are in real use.
"""

import ast
import random
import re
import sqlite3
import statistics
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy

from agent_engine import AgentEngine
from agent_engine.engine.memory import words
from agent_engine.engine.values import encode
from agent_engine.testing import ScriptedModel, ToolCall

QUERIES, OWNERS, FILES = 100, 10, 2000


def storage(folder: Path, turns: int = 1000) -> None:
    texts = random.Random(0)

    def answer(request):
        model.requests.clear()
        if request.messages[-1].role == "user":
            return ToolCall("calculator", {"expression": f"{len(request.messages)} * 7"})
        return texts.randbytes(400).hex()

    model = ScriptedModel(answer)
    with AgentEngine(data_dir=folder, runtime="inline", llm_provider=model) as engine:
        session, before, since = engine.create_session().session_id, 0, time.perf_counter()
        for turn in range(1, turns + 1):
            engine.send(session, texts.randbytes(150).hex()).raise_for_error()
            if turn % (step := turns // 10) == 0:
                size, now = used_bytes(engine), time.perf_counter()
                print(
                    f"turn {turn:>6,}: {size / 1e6:6.2f} MB, {(size - before) / step:7,.0f} bytes "
                    f"and {(now - since) / step * 1000:5.1f} ms a turn"
                )
                before, since = size, now
        assert len(engine.transcript(session)) == 4 * turns


def used_bytes(engine: AgentEngine) -> int:
    with engine.reader.database.read() as db:
        sizes = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return db.execute(
            f"SELECT (page_count - freelist_count) * page_size FROM {sizes}"
        ).fetchone()[0]


def search(folder: Path, runs: int = 100_000) -> None:
    pool, chance = sentences(), random.Random(0)
    script = [ToolCall("read", {"path": "PATH"}), "ANSWER"]
    with AgentEngine(
        data_dir=folder, runtime="inline", llm_provider=ScriptedModel(script)
    ) as engine:
        (folder.parent / "PATH").touch()
        engine.send(engine.create_session(workdir=folder.parent).session_id, "GOAL")
        copy_first_run(engine.reader.database.path, runs, pool, chance)
        before, start = used_bytes(engine), time.perf_counter()
        engine.recall("anything")
        seconds, added = time.perf_counter() - start, used_bytes(engine) - before
        print(
            f"{runs:,} runs ({before / 1e6:,.0f} MB) indexed by the first search in "
            f"{seconds:.1f} s, adding {added / 1e6:,.0f} MB"
        )
        counts = Counter(word for one in pool for word in words.words_of(one))
        common = [word.strip('"') for word, _ in counts.most_common(30)]

        def some(count: int) -> str:
            found = chance.choice(pool).split()
            return " ".join(chance.sample(found, min(count, len(found))))

        for name, ask in {
            "3 words": lambda: {"query": some(3)},
            "a whole sentence": lambda: {"query": chance.choice(pool)},
            "3 of the 30 commonest words": lambda: {"query": " ".join(chance.sample(common, 3))},
            "5 words, one owner": lambda: {"query": some(5), "owner": "owner1"},
            "5 words, one file": lambda: {"query": some(5), "file": "module7.py"},
        }.items():
            measure(engine, name, [ask() for _ in range(QUERIES)])
        noise = numpy.random.default_rng(0)
        engine.use_embedder(lambda texts: noise.normal(0.6, 1, (len(texts), 384)), "simulated")
        engine.recall("anything")
        by_meaning = [{"query": some(3), "limit": 5} for _ in range(QUERIES)]
        measure(engine, "3 words, and 384 random numbers as their meaning", by_meaning)
        start = time.perf_counter()
        assert engine.delete("copy-5").erased
        print(f"deleting one run: {time.perf_counter() - start:.1f} s")


def measure(engine: AgentEngine, name: str, queries: list[dict[str, str]]) -> None:
    wall, cpu, found = [], [], []
    for query in queries:
        start, used = time.perf_counter(), time.process_time()
        found.append({one.run_id for one in engine.recall(**query)})
        wall.append(time.perf_counter() - start), cpu.append(time.process_time() - used)
    line = f"{name}: {spread(wall)} (CPU: {spread(cpu)})"
    if len(queries[0]) == 1:
        used = time.process_time()
        exact = [exhaustive(engine, query["query"]) for query in queries[:50]]
        each = (time.process_time() - used) * 1000 / len(exact)
        same = sum(len(a & b) for a, b in zip(exact, found, strict=False)) / sum(map(len, exact))
        line += f"; {same:.0%} of the top 5 of scoring every match, at {each:.0f} ms of CPU"
    print(line)


def spread(seconds: list[float]) -> str:
    twentieths = [1000 * one for one in statistics.quantiles(seconds, n=20)]
    return f"median {twentieths[9]:.0f} ms, 95th percentile {twentieths[-1]:.0f} ms"


def exhaustive(engine: AgentEngine, query: str) -> set[str]:
    with engine.reader.database.read() as db:
        rows = db.execute(
            "SELECT run_id FROM runs WHERE key IN (SELECT rowid FROM memory_words WHERE "
            f"memory_words MATCH ? ORDER BY {words.BM25}, rowid DESC LIMIT 5)",
            (words.any_of(words.words_of(query) or ['""']),),
        )
        return {run_id for (run_id,) in rows}


def sentences() -> list[str]:
    found: set[str] = set()
    library = Path(sysconfig.get_path("stdlib"))
    for file in [*library.glob("*.py"), *library.glob("[a-hj-kl-su-z]*/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = " ".join((ast.get_docstring(node) or "").split())
                found.update(one for one in re.split(r"(?<=\.) ", text) if 30 < len(one) < 190)
    return sorted(found)


def copy_first_run(store: Path, runs: int, pool: list[str], chance: random.Random) -> None:
    """Each copy has a goal of one sentence, an answer of six, an owner and a file."""
    db = sqlite3.connect(store)
    db.execute("PRAGMA synchronous = OFF")
    db.execute("CREATE TEMP TABLE copies (n, goal, answer, path)")
    for n in range(2, runs + 1):
        answer, path = " ".join(chance.sample(pool, 6)), f"src/module{chance.randrange(FILES)}.py"
        texts = (encode(text).decode() for text in (chance.choice(pool), answer, path))
        db.execute("INSERT INTO copies VALUES (?, ?, ?, ?)", (n, *texts))
    own = """replace(replace(replace({}, '"GOAL"', goal), '"ANSWER"', answer), '"PATH"', path)"""
    db.executescript(
        f"""
        INSERT INTO runs (key, run_id, fingerprint, title, strategy, model, owned_by, created_at,
            status, summary, last_seq)
        SELECT n, 'copy-' || n, '', '', strategy, model, 'owner' || (n % {OWNERS}), created_at,
            status, {own.format("summary")}, last_seq FROM copies, runs WHERE key = 1;
        INSERT INTO events SELECT n, seq, at, kind, id, {own.format("data")}
            FROM copies CROSS JOIN events WHERE run = 1;
        INSERT INTO appends SELECT NULL, key, 1, last_seq FROM runs WHERE key > 1;
        PRAGMA wal_checkpoint(TRUNCATE);
        """
    )
    db.close()


if __name__ == "__main__":
    parts = {"storage": storage, "search": search}
    for name in sys.argv[1:2] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch, "data"), *map(int, sys.argv[2:]))

import asyncio
import os
from pathlib import Path

import psutil
import pytest

from agent_engine.agents import ToolContext, ToolError
from agent_engine.engine.tools.files import Workdir
from agent_engine.engine.tools.shell import run_command

ANY = ToolContext("run", "1")


@pytest.fixture
def files(tmp_path):
    Path("work/.agent-engine").mkdir(parents=True)
    Path("outside.txt").write_text("theirs")
    Path("work/file-link").symlink_to(tmp_path / "outside.txt")
    Path("work/folder-link").symlink_to(tmp_path)
    Path("work/dangling").symlink_to(tmp_path / "new.txt")
    Path("work/loop").symlink_to("loop")
    return Workdir(Path("work"), Path("work/.agent-engine"))


@pytest.mark.parametrize(
    "path",
    [
        *("../outside.txt", "file-link", "folder-link/outside.txt", "dangling", "a/../../new.txt"),
        *("{top}/outside.txt", ".env", "sub/.env.local", ".agent-engine/tools.json", "a\0b"),
        *(".env.d/prod", "sub/.agent-engine/tools.json", "loop/../file-link"),
    ],
)
def test_no_path_leads_out_of_the_working_directory_or_to_its_keys(files, path, tmp_path):
    path = path.format(top=tmp_path)
    for attempt in (lambda: files.read(path), lambda: files.write(path, "ours", ANY)):
        with pytest.raises(ToolError, match=r"outside|closed to tools|not a path"):
            attempt()
    assert (Path("outside.txt").read_text(), Path("new.txt").exists()) == ("theirs", False)


def test_an_edit_keeps_the_bom_the_line_endings_and_the_mode(files):
    script = Path("work/run.sh")
    script.write_bytes("\ufeffone\r\ntwo é\r\nthree".encode())
    script.chmod(0o750)
    assert files.read("run.sh") == "one\ntwo é\nthree"
    files.edit("run.sh", "one\ntwo", "1\n2", ANY)
    assert script.read_bytes() == "\ufeff1\r\n2 é\r\nthree".encode()
    assert script.stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("old", "said"), [("same", "more than once"), ("sane", "closest"), ("", "empty")]
)
def test_an_edit_that_does_not_fit_changes_nothing(files, old, said):
    files.write("new/a.txt", "same\nsame\n", ANY)
    with pytest.raises(ToolError, match=said):
        files.edit("new/a.txt", old, "other", ANY)
    assert Path("work/new/a.txt").read_text() == "same\nsame\n"


def test_a_long_file_is_read_in_parts_and_a_folder_is_listed(files):
    files.write("sub/long.txt", "".join(f"{n}\n" for n in range(1, 5001)), ANY)
    assert files.read("sub/long.txt", 10, 2) == "10\n11\n[Lines 10 to 11 of 5000.]"
    assert files.read("sub") == "long.txt\n"


def test_what_is_not_a_text_file_is_neither_read_nor_overwritten(files):
    Path("work/image").write_bytes(b"\xff\xd8\xff")
    os.mkfifo("work/pipe")
    for path in ("image", "pipe", ".git/hooks/pre-commit"):
        with pytest.raises(ToolError):
            files.write(path, "text", ANY)
    assert Path("work/image").read_bytes() == b"\xff\xd8\xff"


def test_a_command_gets_no_key_and_is_stopped_at_its_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "planted")
    ran = asyncio.run(run_command("echo key=$OPENAI_API_KEY; pwd; sleep 60", 0.3, tmp_path))
    assert ran["output"] == f"key=\n{tmp_path}\nIt was stopped at its time limit of 0.3 s."


def test_a_cancelled_command_leaves_no_process(tmp_path):
    async def cancel_midway():
        running = asyncio.create_task(
            run_command("sleep 60 & echo $! >p; mv p pid; wait", 60, tmp_path)
        )
        while not Path("pid").exists():
            await asyncio.sleep(0.01)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel_midway())
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_a_file_of_10_mb_is_read_and_a_larger_one_is_not(files):
    Path("work/a").write_text("first\n" + "x" * 9_999_994)
    assert files.read("a") == "first\n[Lines 1 to 1 of 2.]"
    os.truncate("work/a", 10_000_001)
    with pytest.raises(ToolError, match="at most 10,000,000"):
        files.read("a")

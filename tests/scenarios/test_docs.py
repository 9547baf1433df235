"""The manual's commands run, and its tables are the product's."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BUILD, KERNTAP, ROOT, SIMGPU, execute

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell_blocks(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```$", page.read_text())


@pytest.mark.parametrize("page", [page for page in PAGES if shell_blocks(page)], ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build").symlink_to(BUILD)
    path = os.pathsep.join([str(KERNTAP.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"PATH": path, "OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    done = execute(SIMGPU / "run", "bash", "-exc", "".join(shell_blocks(page)), cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize(("page", "table"), [("options.md", "options"), ("kineto-config.md", "kineto")])
def test_reference_tables_are_current(page, table):
    made = execute(sys.executable, ROOT / "packaging" / "reference.py", table, BUILD / "packaging" / "tables")
    assert (ROOT / "docs" / page).read_text().partition(" -->\n\n")[2] == made.stdout != ""

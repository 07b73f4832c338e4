"""The manual's links lead somewhere, and its programs run."""

import re

import pytest

import distrl
from tests.support import LOCAL, ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def programs(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in distrl.__all__ if f"`{name}" not in page] == []


def test_the_tutorials_rule_is_q_learning_at_alpha_0_and_no_longer_above(tmp_path, monkeypatch):
    (program,) = programs("tutorial.md")
    (tmp_path / "advantage.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path)

    def q_values(name, *settings):
        distrl.train("cartpole", [*LOCAL, *settings], tmp_path / name)
        return distrl.load(tmp_path / name).q_values([0.0, 0.1, 0.0, 0.1]).tolist()

    plain, own = q_values("plain"), "learner.loss=advantage:Advantage"
    assert q_values("zero", own, "learner.loss_kwargs.alpha=0") == plain
    assert q_values("half", own) != plain

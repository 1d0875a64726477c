"""Every op that promises the same bits everywhere still gives those of release 0.1."""

import json
import re

import pytest
from release import cases, corrections
from support import ROOT, all_targets

STORED = ROOT / "tests" / "stored" / "0.1"
DIGESTS = json.loads((STORED / "digests.json").read_text())


def runs():
    """The groups that are not quick take turns among the targets. `make test-slow` has the rest."""
    targets = all_targets()
    for turn, (name, group) in enumerate(cases.GROUPS.items()):
        for target in targets:
            interpreted = target in ("reference", "cuda")  # a GPU may be emulated
            if group.quick and not (interpreted and name in cases.SLOW_TO_INTERPRET):
                yield name, target
            else:
                soon = group.quick or target == targets[turn % len(targets)]
                yield pytest.param(
                    name, target, marks=pytest.mark.wide if soon else pytest.mark.slow
                )


@pytest.mark.parametrize(("name", "target"), list(runs()), indirect=["target"])
def test_the_bits_are_those_of_the_release(name, target):
    actual, stored = cases.GROUPS[name].digests(corrections.as_released), DIGESTS[name]
    assert actual.keys() == stored.keys(), "record new cases with tools/record_release.py"
    changed = [f"{c}: {actual[c]}, was {stored[c]}" for c in stored if actual[c] != stored[c]]
    assert not changed, "\n".join([f"{len(changed)} of {len(stored)} changed", *changed[:20]])


def test_every_stored_group_is_run():
    assert DIGESTS.keys() == cases.GROUPS.keys()


def test_every_name_of_the_release_has_a_case_or_a_reason():
    released = set(re.findall(r"(?m)^sf\.(\w+)", (STORED / "public_api.txt").read_text()))
    exempt = {name for names in cases.EXEMPT.values() for name in names.split()}
    groups = [DIGESTS[name] for name, group in cases.GROUPS.items() if group.quick]
    pinned = {case.split()[0] for group in groups for case in group}
    assert pinned == released - exempt

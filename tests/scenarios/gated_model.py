"""Traces of a small model that can be edited in known ways, and a baseline to check them against."""

import json

from harness import kerntap
from made_traces import Made, pick, succeed


def model(steps=5, shift=0, gemm=100, gemm_name="gemm", noise=None, edit=None, **top):
    """The first step warms up: it allocates, and launches one kernel more."""

    def varied(time):
        return round(time * noise.gauss(1, 0.05), 3) if noise else time

    made = Made(**top)
    for step in range(steps):
        start = step * 10_000
        made.step(step, start, varied(8000))
        if step == 0:
            made.call("cudaMalloc", start + 1, at=f"/ci/{shift}/model.py:{5 + shift}", function="setup")
            made.kernel("fill", start + 5, 1, at=f"/ci/{shift}/model.py:{6 + shift}", function="setup")
        made.copy("Memcpy HtoD (Pinned -> Device)", start + 10, varied(20), 4096, at=f"data.py:{7 + shift}")
        for layer in range(8):
            at = start + 100 + layer * 400
            made.kernel(gemm_name, at, varied(gemm), at=f"/ci/{shift}/model.py:{20 + shift}")
            made.kernel("relu", at + 300, varied(10), at=f"/ci/{shift}/model.py:{21 + shift}")
        made.kernel("loss", start + 4000, varied(50), at=f"/ci/{shift}/model.py:{30 + shift}")
        if edit:
            edit(made, start + 5000)
    return made


def extra_launch(made, start):
    made.kernel("relu", start, 10, at="/ci/model.py:77")


class Gate:
    def __init__(self, folder):
        self.folder = folder
        self.baseline = folder / "baseline.json"

    def update(self, *runs):
        paths = [made.save(self.folder / f"base-{number}" / "t.json") for number, made in enumerate(runs)]
        succeed("check", "--baseline", self.baseline, "--update", *paths)

    def check(self, made, *options):
        return kerntap("check", "--baseline", self.baseline, made.save(self.folder / "new.json"), *options)

    def status(self, made, *options):
        return self.check(made, *options).returncode

    def verdict(self, made, *options):
        return json.loads(self.check(made, "--json", *options).stdout)

    def diff(self, made):
        changes = json.loads(
            succeed("diff", self.folder / "base-0", made.save(self.folder / "new.json"), "--json")
        )
        return {pick(change, "kind", "name", "change"): change for change in changes["changes"]}

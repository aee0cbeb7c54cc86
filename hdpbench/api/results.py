"""Stored runs as DataFrames and tables."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from hdpbench.core.errors import UserError
from hdpbench.results.merge import merge_run_sets
from hdpbench.results.packed import REFERENCE, PackedStore
from hdpbench.results.reference import add_reference
from hdpbench.results.run_set import Names, RunSet, apply_user_scales, read_run_set, resolve_goals
from hdpbench.results.schema import Manifest
from hdpbench.results.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def load(*directories: str | os.PathLike[str]) -> Results:
    """Read one results directory, or merge several whose protocols agree. Their order has no effect."""
    if not directories:
        raise UserError("name at least one results directory")
    return _read_stores(*map(Store, directories))


def load_reference() -> Results:
    """The shipped results of the `reference` matrix: every run's record and learning curve."""
    return _read_stores(PackedStore(REFERENCE))


def load_manifest(store: Store, manifest: Manifest) -> Results:
    """The runs that `manifest` lists, which may be fewer than the store's own table."""
    return _create_results(read_run_set(store, manifest))


def _read_stores(*stores: Store) -> Results:
    return _create_results(merge_run_sets([read_run_set(store, store.read_manifest()) for store in stores]))


def _create_results(run_set: RunSet) -> Results:
    resolved = apply_user_scales(resolve_goals(run_set))
    return Results(resolved.origin, resolved.manifests, resolved.agents, resolved.envs, resolved.cells)


class Results(RunSet):
    """The runs of one or more matrices, as DataFrames, tables and figures."""

    @cached_property
    def skills(self) -> DataFrame:
        """A row per skill and agent: the mean score over the ladder, and the largest size solved."""
        from hdpbench.analysis.comparison import Comparison
        from hdpbench.analysis.tables.export import create_skill_frame

        return create_skill_frame(Comparison(self))

    def with_reference(self) -> Results:
        """These runs, and the shipped reference runs of the same tasks. Other protocols are refused."""
        return _create_results(add_reference(self, PackedStore(REFERENCE)))

    def table(
        self, format: str = "text", agents: Names = None, envs: Names = None, metrics: Names = None
    ) -> str:
        """The comparison as text, md, latex, html, csv or json."""
        from hdpbench.analysis.tables.render import render_table

        return render_table(self.select(agents, envs), format, metrics)

    def plot(self, kind: str = "curves", agents: Names = None, envs: Names = None) -> dict[str, Figure]:
        """Matplotlib figures of one kind, by name."""
        from hdpbench.analysis.figures.registry import draw_figures

        return {name: figure for name, _, figure in draw_figures(self, kind, agents, envs)}

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        counts = f"{len(self.agents)} agents, {len(self.envs)} tasks, {len(self.all_runs)} runs"
        return f"<Results of {self.name}: {counts}>"

    def _repr_html_(self) -> str:
        return self.table("html")

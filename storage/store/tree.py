"""The whole store as an xarray tree, for users. It includes true masks, so label-free code must not import it."""

import xarray

from unsal.storage.run_records import find_default_run, load_run_records
from unsal.storage.store import layout
from unsal.storage.workspace import Workspace


def open_tree(workspace: Workspace) -> xarray.DataTree:
    """Open the store lazily and read-only. What groups of earlier releases lack is added in memory."""
    root = layout.open_store(workspace.store)
    tree = xarray.open_datatree(root.store, engine="zarr", consolidated=False)  # type: ignore[arg-type]
    for node in tree.subtree:
        if "y" in node.dims:
            node.coords.update(layout.compute_grid_coordinates(node.sizes["y"], node.sizes["x"]))
        for name, variable in node.variables.items():
            variable.attrs = layout.get_label_attributes(str(name)) | variable.attrs
    for name, record in load_run_records(workspace).items():
        if f"/runs/{name}" in tree.groups:
            tree[f"runs/{name}"].attrs.update(record.get_store_attributes())
    if default_run := find_default_run(workspace):
        tree.attrs["default_run"] = default_run.name
    return tree

import pathlib

import nbclient
import nbformat

ROOT = pathlib.Path(__file__).parents[1]


def notebook_outputs(number, settings):
    """Runs a notebook with these values in place of its parameters."""
    notebook = nbformat.read(next(ROOT.glob(f"notebooks/{number}_*.ipynb")), 4)
    (cell,) = [cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"]]
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in settings.items())
    nbclient.execute(notebook, cwd=ROOT)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]

"""`outpost init`"""

import json
import shlex
from pathlib import Path

import click

from outpost.cli import options
from outpost.model.errors import Refused

_STARTER = Path(__file__).with_name("starter")
_FILES = {
    "pyproject.toml": "pyproject",
    "schedules/__init__.py": "schedules",
    "workers/__init__.py": "workers",
    "tests/test_schedules.py": "test",
}


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@options.as_json
def init(folder: Path, as_json: bool) -> None:
    """Write a small working project into FOLDER, which must be new or empty. Default: here."""
    texts = {name: (_STARTER / f"{source}.tmpl").read_text() for name, source in _FILES.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A repository or a virtual environment is often there first.
        present = sorted(each.name for each in folder.glob("[!.]*") if each.name != "venv")
        if present:
            raise Refused(
                f'"{folder}" is not empty: it holds {present[0]!r}. '
                "Name a new folder, as in `outpost init jobs`"
            )
        if not (folder / ".gitignore").exists():
            texts[".gitignore"] = ".outpost/\n__pycache__/\n"
        for name, text in texts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
    except OSError as error:
        raise Refused(f'cannot write into "{folder}": {error.strerror}') from None
    if as_json:
        click.echo(json.dumps({"folder": str(folder.resolve()), "files": [*texts]}))
        return
    click.echo(f"Wrote {', '.join(texts)}.\n\nNext:")
    if folder != Path():
        click.echo(f"  cd {shlex.quote(str(folder))}")
    click.echo("  outpost check    # each schedule in English\n  outpost dev      # run them")

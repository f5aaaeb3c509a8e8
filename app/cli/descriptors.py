"""The commands that add descriptor sets."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import Output, RowFormat, Store, open_store
from lexiscope.render.output import Destination

_Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class; default: the first.")
]


def import_descriptors(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A JSON, YAML or CSV file, or a saved classifier; or builtin:chest-xray, "
            "breast-ultrasound, shape, bank or control.",
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The set's name; default: the file's.")] = None,
    positive: _Positive = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Store a file of descriptors as a set."""
    Destination(row_format, output).write(
        open_store(context, store).import_descriptors(source, name, positive=positive)
    )


def generate(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The sets are named NAME/001, NAME/002…")
    ],
    classes: Annotated[str, typer.Option(metavar="A,B", help="The classes, as in the labels.")],
    subject: Annotated[
        str | None, typer.Option(help='What the images are, such as "chest X-rays".')
    ] = None,
    sets: Annotated[int, typer.Option(help="How many sets NAME should have.")] = 50,
    count: Annotated[
        str | None, typer.Option(metavar="N|any", help="Descriptors in each class; default 20.")
    ] = None,
    positive: _Positive = None,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own prompt; may use {subject} {classes} {count}."),
    ] = None,
    llm: Annotated[str | None, typer.Option(metavar="MODEL", help="The LLM's name.")] = None,
    temperature: Annotated[float | None, typer.Option(help="Default: the server's.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The longest reply.")] = None,
    base_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A compatible server; else $OPENAI_BASE_URL, or OpenAI."),
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the server's key.")
    ] = None,
    concurrency: Annotated[int, typer.Option(help="Requests at once.")] = 4,
    attempts: Annotated[int, typer.Option(help="Replies to ask for before giving a set up.")] = 3,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for a reply.")] = 600,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Ask an LLM for descriptor sets. A rerun asks only for those still missing."""
    destination = Destination(row_format, output)
    destination.write(
        open_store(context, store).generate_descriptors(
            name,
            classes=classes,
            subject=subject,
            sets=sets,
            count=count,
            positive=positive,
            prompt=prompt,
            llm=llm,
            temperature=temperature,
            max_tokens=max_tokens,
            base_url=base_url,
            api_key_env=api_key_env,
            concurrency=concurrency,
            attempts=attempts,
            timeout=timeout,
        )
    )

from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import StreamrecError
from stream_app.cli import options
from stream_app.cli.options import KAFKA, STORE, with_settings

if TYPE_CHECKING:
    from stream_app.settings import Settings


@with_settings(*STORE, *KAFKA, "backend")
def doctor(
    settings: Settings,
    kafka: Annotated[bool, typer.Option(help="Check the brokers, topics and groups.")] = True,
    backends: Annotated[bool, typer.Option(help="Build, check and time the back ends.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Check the database, the model store, Kafka and each back end, and list the ACLs needed."""
    from stream_app.cli.output import print_json, print_table, printable
    from stream_app.doctor.checks import findings
    from stream_app.doctor.kafka import needs

    found = []
    for each in findings(settings, kafka, backends):
        found.append(each)
        if not as_json:
            print(printable(f"{each.state:8}{each.subject}: {each.detail}"), flush=True)
    if as_json:
        print_json([{"findings": found, "needs": needs(settings)}])
    elif kafka:
        print()
        rows = (
            (e.resource, e.name, ", ".join(e.operations), e.for_commands) for e in needs(settings)
        )
        print_table("ACLs", ["resource", "name", "the worker needs", "commands also need"], rows)
    if problems := [each.subject for each in found if each.state == "problem"]:
        raise StreamrecError(f"found problems with: {', '.join(problems)}")

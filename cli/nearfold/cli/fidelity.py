"""`nearfold fidelity`."""

import json
from dataclasses import asdict

from nearfold.cli.options import CollectionArgument, JsonOption, Target, connects
from nearfold.cli.output import console, print_fidelity
from nearfold.client.reports import STAGES

_STAGES = (*STAGES, "feedback")


@connects
def fidelity(target: Target, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """Show how right a collection's recent answers were, from the server's own sampling.

    \b
    nearfold fidelity notes
    """
    with target.client() as nf:
        live = nf.collection(collection).fidelity()
    if as_json:
        print(json.dumps(asdict(live)))
        return
    samples = [f"{name} {count:,}" for name in _STAGES if (count := getattr(live, name).queries)]
    if not samples:
        console.print(
            f'No recent answers of "{collection}" have been sampled.'
            f" To measure it now: nearfold evaluate {collection}",
            soft_wrap=True,
        )
        return
    print_fidelity(live, _STAGES)
    console.print(f"Samples: {', '.join(samples)}.")
    if live.promised_recall is not None:
        console.print(f"The searches asked for a recall of {live.promised_recall:.3f} on average.")
    if live.effort != 1:
        console.print(f"Recall fell short, so searches make {live.effort:.1f} times the effort.")

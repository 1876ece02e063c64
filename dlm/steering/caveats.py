"""What a sweep's reader must know before shipping its strength."""

from collections.abc import Iterator

from dlm.steering.schema import Sweep


def caveats_of(sweep: Sweep) -> Iterator[str]:
    if sweep.thinking:
        yield "The model thought throughout the sweep, so the strength was set on its thoughts and not its answers."
    if sweep.recommended and not sweep.recommended.holds_on_long_replies:
        yield "Long replies broke down at every strength tried. Read some before you ship this vector."

"""The files that hold pairs, states and other tools' vectors."""

"""The bundled pairs, probes and texts. See README.md."""

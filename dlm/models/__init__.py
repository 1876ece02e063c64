"""Language models behind one protocol, and the batching and decoding that all back ends share."""

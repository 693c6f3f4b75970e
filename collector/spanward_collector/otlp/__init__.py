"""OTLP as bytes: the protobuf and JSON encodings, and the files that hold them."""

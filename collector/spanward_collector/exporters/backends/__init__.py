"""One module or package for each kind of backend. Its `BACKEND` is a subclass of `exporters.backend.Backend`."""

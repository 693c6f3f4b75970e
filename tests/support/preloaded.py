"""What the fork server imports, once for all the gateways that it starts."""

import gc
import importlib

from spanward_collector.logs import start_logging

start_logging()  # before gRPC is imported, as in `spanward serve`
importlib.import_module("spanward_collector.server")
importlib.import_module("genai_prices.data")
building = importlib.import_module("spanward_collector.scrubbing.building")
building.job_scrubber(building.ScrubSettings(), bytes(32))  # for the modules and patterns that this leaves cached
gc.freeze()  # a collection in a forked child copies every page

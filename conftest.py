"""Makes plain `pytest --nbval notebooks` use this environment's kernel and our sanitiser."""

from pathlib import Path


def pytest_configure(config):
    options = config.option
    if not hasattr(options, "nbval"):
        return
    if options.nbval_sanitize_with is None:
        options.nbval_sanitize_with = str(Path(__file__).with_name("nbval.cfg"))
    if not options.nbval_kernel_name:
        options.nbval_current_env = True


def pytest_collectstart(collector):
    # HTML holds torch's line numbers and node names. Its plain-text twin is compared instead.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
